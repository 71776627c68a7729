farsync_library(compression
  codec.cpp
  host_kernels.cpp
  reference.cpp
  simd.cpp
  PUBLIC farsync_core
  PRIVATE hwy::hwy PkgConfig::zstd)
