// Stands in for this folder in a build without CUDA, where no workspace can be on a GPU.
#include "compression/kernels.h"
#include "core/error.h"

namespace farsync {

std::shared_ptr<const RankKernels> make_cuda_kernels(Workspace&) { fail("CUDA is not built in"); }

}  // namespace farsync
