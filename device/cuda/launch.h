// Kernels as programs for one warp, which a GPU runs and which tests run on the host.
//
// A program is a plain struct of its arguments, with a `run(warp)` that every lane calls. It meets
// the hardware only through that warp: warp.cuh has the real one, and tests/device/simulated/ one
// that emulates 32 lanes and checks every address.
#pragma once

#include <cstdint>

#include "core/buffer.h"

#ifdef __CUDACC__
#define FARSYNC_DEVICE __device__ __forceinline__
#define FARSYNC_DEVICE_CALL __device__ __noinline__ inline
#define FARSYNC_UNROLL _Pragma("unroll")
#else
#define FARSYNC_DEVICE inline
#define FARSYNC_DEVICE_CALL inline
#define FARSYNC_UNROLL
#endif

namespace farsync::cuda {

inline constexpr int kLanes = 32;
inline constexpr int kWarpsInGroup = 4;  // A group is CUDA's thread block: here, blocks are values.

// The kernel that runs a program. A .cu file instantiates it for each.
template <class Program>
const void* kernel_of();

// CUDA loads a kernel when it is first used, and may wait for the whole device to do so. This does
// it sooner, and fails if the kernel is not for this GPU.
void load(const Stream& on, const void* kernel);

void launch(const Stream& stream, const void* kernel, const void* program, std::int64_t warps);

// Runs at least so many warps, numbered from 0. The program must leave any further ones idle.
template <class Program>
void launch(const Stream& stream, const Program& program, std::int64_t warps) {
  launch(stream, kernel_of<Program>(), &program, warps);
}

}  // namespace farsync::cuda
