#include "compression/cuda/passes.h"
#include "device/cuda/warp.cuh"

namespace farsync::cuda {

template const void* kernel_of<TableProgram<Capture>>();
template const void* kernel_of<TableProgram<Offer>>();
template const void* kernel_of<TableProgram<Adopt>>();
template const void* kernel_of<TableProgram<Mix>>();

}  // namespace farsync::cuda
