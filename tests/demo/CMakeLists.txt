farsync_test(demo
  adamw_test.cpp
  corpus_test.cpp
  learner_test.cpp
  result_test.cpp
  text_test.cpp
  transformer_test.cpp
  LINK farsync_demo_model farsync_demo_text fmt::fmt)
