farsync_library(wan
  client.cpp
  connection.cpp
  emulator.cpp
  endpoint.cpp
  event_loop.cpp
  reader.cpp
  server.cpp
  socket.cpp
  PUBLIC farsync_core farsync_proto farsync_store
  PRIVATE asio)
