farsync_test(core
  layout_test.cpp
  schedule_test.cpp
  tensor_test.cpp
  LINK farsync_core rapidcheck)
