farsync_library(wan
  checksums.cpp
  client.cpp
  connection.cpp
  emulator.cpp
  endpoint.cpp
  event_loop.cpp
  operator.cpp
  reader.cpp
  server.cpp
  socket.cpp
  PUBLIC farsync_core farsync_proto farsync_store
  PRIVATE asio)

# GCC 12 takes the recycling allocator of Asio's coroutine frames for a mismatch.
set_source_files_properties(checksums.cpp connection.cpp
  PROPERTIES COMPILE_OPTIONS -Wno-mismatched-new-delete)
