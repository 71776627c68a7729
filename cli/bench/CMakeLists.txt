farsync_library(bench
  codec.cpp
  read_only.cpp
  PUBLIC farsync_core
  PRIVATE farsync_compression hwy::hwy)
