// Numbers that no other process will come up with.
#pragma once

#include <cstdint>
#include <random>

namespace farsync {

// Never zero.
inline std::uint64_t random_id() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy() | 1;
}

}  // namespace farsync
