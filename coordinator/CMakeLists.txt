farsync_library(coordinator
  coordinator.cpp
  likeness.cpp
  readers.cpp
  PUBLIC farsync_core farsync_proto farsync_wan
  PRIVATE farsync_compression farsync_rounds farsync_store)
