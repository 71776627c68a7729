farsync_library(store
  archive.cpp
  catalogue.cpp
  disk.cpp
  inspect.cpp
  log_reader.cpp
  outer_state.cpp
  record_file.cpp
  replay.cpp
  rewind.cpp
  room.cpp
  run_directory.cpp
  safetensors.cpp
  PUBLIC farsync_core farsync_proto farsync_rounds
  PRIVATE farsync_compression nlohmann_json::nlohmann_json)
