// Packs or unpacks a strided run, with one value for each lane.
#pragma once

#include "device/cuda/launch.h"
#include "device/strided.h"

namespace farsync::cuda {

struct StridedProgram {
  StridedCopy copy;

  std::int64_t warps() const { return (copy.run.count + kLanes - 1) / kLanes; }

  template <class Warp>
  FARSYNC_DEVICE void run(const Warp& warp) const {
    const std::int64_t i = warp.index() * kLanes + warp.lane();
    if (i >= copy.run.count) return;
    const std::int64_t offset = copy.run.offset_of(i);
    switch (copy.value_bytes) {
      case 1: return move<std::uint8_t>(warp, offset, i);
      case 2: return move<std::uint16_t>(warp, offset, i);
      case 4: return move<std::uint32_t>(warp, offset, i);
      default: return move<std::uint64_t>(warp, offset, i);
    }
  }

  template <class T, class Warp>
  FARSYNC_DEVICE void move(const Warp& warp, std::int64_t offset, std::int64_t i) const {
    T* const strided = static_cast<T*>(copy.strided) + offset;
    T* const packed = static_cast<T*>(copy.packed) + i;
    warp.store(copy.to_packed ? packed : strided, warp.load(copy.to_packed ? strided : packed));
  }
};

}  // namespace farsync::cuda
