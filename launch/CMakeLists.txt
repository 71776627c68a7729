add_subdirectory(doctor)

farsync_library(launch
  children.cpp
  gpu_assignment.cpp
  launched.cpp
  local_coordinator.cpp
  local_nodes.cpp
  local_run.cpp
  node.cpp
  node_line.cpp
  ray/job.cpp
  services.cpp
  spawn.cpp
  PUBLIC farsync_core farsync_gpu_discovery farsync_proto farsync_wan
  PRIVATE asio farsync_store nlohmann_json::nlohmann_json)
