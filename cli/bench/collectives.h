// The all-reduce of fp32 values between two ranks of one machine, each on a core of its own.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/bench/peers.h"

namespace farsync::bench {

inline constexpr std::int64_t kSmallestAllReduce = 4 << 10, kLargestAllReduce = 256 << 20;

// From the smallest size up to `largest_bytes`, in steps of four times. Ours are named "farsync".
// Each time is the median of so many batches' means.
std::vector<PeerResult> measure_collectives(std::int64_t largest_bytes, int batches,
                                            const std::vector<std::string>& peers);

}  // namespace farsync::bench
