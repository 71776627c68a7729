farsync_test(compression
  bench_test.cpp
  codec_test.cpp
  merge_rules_test.cpp
  reference_test.cpp
  rules_test.cpp
  simd_test.cpp
  LINK farsync_bench farsync_compression hwy::hwy rapidcheck)
