farsync_test(core
  codec_settings_test.cpp
  event_log_test.cpp
  layout_test.cpp
  link_test.cpp
  run_file_errors_test.cpp
  run_file_test.cpp
  schedule_test.cpp
  tensor_test.cpp
  units_test.cpp
  LINK farsync_core rapidcheck)
