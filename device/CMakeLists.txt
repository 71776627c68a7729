farsync_library(device
  backend.cpp
  host/backend.cpp
  pinned_pool.cpp
  workspace.cpp
  PUBLIC farsync_core)

if(FARSYNC_HAS_CUDA)
  target_sources(farsync_device PRIVATE cuda/backend.cpp cuda/runtime.cpp)
  farsync_kernels(farsync_device cuda/strided.cu)
  target_link_libraries(farsync_device PRIVATE CUDA::cudart_static)
else()
  target_sources(farsync_device PRIVATE cuda/absent.cpp)
endif()
