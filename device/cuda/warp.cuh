// A real warp, and the kernel that runs a program on it.
#pragma once

#include "device/cuda/launch.h"

namespace farsync::cuda {

struct Warp {
  static constexpr unsigned kAllLanes = 0xffff'ffff;

  FARSYNC_DEVICE std::int64_t index() const {
    return std::int64_t{blockIdx.x} * kWarpsInGroup + threadIdx.x / kLanes;
  }
  FARSYNC_DEVICE int lane() const { return threadIdx.x % kLanes; }

  // Every lane must call these together, and each gets the result.
  FARSYNC_DEVICE std::uint32_t max(std::uint32_t own) const {
    return __reduce_max_sync(kAllLanes, own);
  }
  FARSYNC_DEVICE std::uint32_t sum(std::uint32_t own) const {
    return __reduce_add_sync(kAllLanes, own);
  }

  // One access to global memory, aligned as T is. A pointer that was itself loaded could be to any
  // memory for all the compiler knows, which would make it a slower, generic access.
  template <class T>
  FARSYNC_DEVICE T load(const T* from) const {
    __builtin_assume(__isGlobal(from));
    return *from;
  }
  template <class T>
  FARSYNC_DEVICE void store(T* to, const T& value) const {
    __builtin_assume(__isGlobal(to));
    *to = value;
  }
  FARSYNC_DEVICE void atomic_add(std::uint64_t* to, std::uint64_t value) const {
    __builtin_assume(__isGlobal(to));
    atomicAdd(reinterpret_cast<unsigned long long*>(to), value);
  }
};

// Seven groups to a multiprocessor allow a lane 72 registers, which an adoption needs. Their 28
// warps keep about 56 KB of loads in flight.
template <class Program>
__global__ void __launch_bounds__(kWarpsInGroup* kLanes, 7)
    kernel(const __grid_constant__ Program program) {
  program.run(Warp{});
}

template <class Program>
const void* kernel_of() {
  return reinterpret_cast<const void*>(kernel<Program>);
}

}  // namespace farsync::cuda
