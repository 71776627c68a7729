farsync_library(collectives
  algorithms.cpp
  arguments.cpp
  mesh.cpp
  mesh_failure.cpp
  port.cpp
  process.cpp
  queue.cpp
  reduce.cpp
  ucx.cpp
  ucx_library.cpp
  wire.cpp
  worker.cpp
  PUBLIC farsync_core
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# UCX is loaded at run time: ucx_library.h says why.
target_include_directories(farsync_collectives SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})
