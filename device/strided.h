// Values that lie at regular strides in memory. Device code reads these too, so they are plain.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace farsync {

// Values `begin` to `begin + count` of a box, in its row-major order.
struct StridedRun {
  struct Axis {
    std::int64_t size, stride;
  };

  std::int64_t origin = 0;  // Of the box's first value. This and the strides count values.
  std::int64_t begin = 0, count = 0;
  int dimensions = 0;
  Axis axes[kMaxDimensions]{};  // Innermost first.

  // Where value `i` of the run is.
  constexpr std::int64_t offset_of(std::int64_t i) const {
    std::int64_t offset = origin, index = begin + i;
    for (int d = 0; d < dimensions; ++d) {
      offset += index % axes[d].size * axes[d].stride;
      index /= axes[d].size;
    }
    return offset;
  }
};

// A copy between a run and consecutive values, in either direction.
struct StridedCopy {
  void* strided;
  void* packed;
  std::size_t value_bytes;  // 1, 2, 4 or 8.
  bool to_packed;
  StridedRun run;
};

}  // namespace farsync
