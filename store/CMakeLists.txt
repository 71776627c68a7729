farsync_library(store
  disk.cpp
  log.cpp
  outer_state.cpp
  replay.cpp
  run_directory.cpp
  safetensors.cpp
  PUBLIC farsync_core farsync_proto
  PRIVATE farsync_compression nlohmann_json::nlohmann_json)
