farsync_test(compression
  bench_test.cpp
  codec_test.cpp
  reference_test.cpp
  simd_test.cpp
  LINK farsync_bench farsync_compression hwy::hwy rapidcheck)
