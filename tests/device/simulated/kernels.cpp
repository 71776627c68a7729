// The very programs that the .cu files compile, on the emulated warp.
#include "compression/cuda/passes.h"
#include "device/cuda/strided_program.h"
#include "tests/device/simulated/warp.h"

namespace farsync::cuda {

template <class Program>
const void* kernel_of() {
  using test::simulated::Warp;
  static const test::simulated::Kernel kKernel = [](const void* argument) {
    return std::function([program = *static_cast<const Program*>(argument)](const Warp& warp) {
      program.run(warp);
    });
  };
  return static_cast<const void*>(&kKernel);
}

template const void* kernel_of<StridedProgram>();
template const void* kernel_of<TableProgram<Capture>>();
template const void* kernel_of<TableProgram<Offer>>();
template const void* kernel_of<TableProgram<Adopt>>();
template const void* kernel_of<TableProgram<Mix>>();

}  // namespace farsync::cuda
