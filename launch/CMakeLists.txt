farsync_library(launch
  children.cpp
  local_run.cpp
  node.cpp
  spawn.cpp
  PUBLIC farsync_core farsync_proto farsync_wan
  PRIVATE asio farsync_store)
