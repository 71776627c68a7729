// The floor under a pass over two arrays: a loop that only reads them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace farsync::bench {

// How many values ahead the loop may prefetch. Which is fastest depends on the machine.
inline constexpr int kPrefetchDistances[] = {0, 64, 512};

// The exclusive or of every value's bits, so that no read can be left out. The arrays are of one
// size, in whole blocks.
std::uint32_t read_only(std::span<const float> a, std::span<const float> b, int prefetch_distance);

// The instruction set that it runs on, as the kernels do.
std::string_view instruction_set();

}  // namespace farsync::bench
