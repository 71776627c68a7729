#include "device/cuda/strided_program.h"
#include "device/cuda/warp.cuh"

namespace farsync::cuda {

template const void* kernel_of<StridedProgram>();

}  // namespace farsync::cuda
