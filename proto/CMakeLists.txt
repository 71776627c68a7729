set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/farsync.pb.cc ${generated}/farsync.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR} farsync.proto
  DEPENDS farsync.proto)

farsync_library(proto
  frame.cpp
  limits.cpp
  read_message.cpp
  read_record.cpp
  write_message.cpp
  write_record.cpp
  ${generated}/farsync.pb.cc
  PUBLIC farsync_core
  PRIVATE protobuf::libprotobuf-lite PkgConfig::xxhash)
target_include_directories(farsync_proto SYSTEM PRIVATE ${generated})
