// How near the int4 offer and adopt kernels come to the bandwidth of the GPU's own copy.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "core/time.h"

namespace farsync::bench {

inline constexpr std::int64_t kDefaultGpuValues = 1'000'000'000;
inline constexpr std::int64_t kMaxGpuValues = 10'000'000'000;

// Bandwidths are in GB a second, counting each byte that must be read or written once.
struct GpuResults {
  struct Row {
    std::string pass;
    DType weights;
    Seconds time;
    double bandwidth;
  };

  std::int64_t values;  // Rounded up to whole blocks.
  std::string model;
  double copy;
  std::vector<Row> passes;
};

// Measures on cuda:0, with Gaussian deltas, in under 9 bytes of its memory a value. Each time is
// the median of so many, by the GPU's own clock, and includes the upload of the table of tasks.
// Fails unless the last chunk's codes and digest are the scalar reference's.
GpuResults measure_gpu(std::int64_t values = kDefaultGpuValues, int repetitions = 15);

}  // namespace farsync::bench
