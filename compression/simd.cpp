#include "compression/kernels.h"

namespace farsync {

const Kernels& simd_kernels() { return reference_kernels(); }

}  // namespace farsync
