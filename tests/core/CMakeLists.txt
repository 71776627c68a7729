farsync_test(core
  layout_test.cpp
  run_file_errors_test.cpp
  run_file_test.cpp
  schedule_test.cpp
  tensor_test.cpp
  units_test.cpp
  LINK farsync_core rapidcheck)
