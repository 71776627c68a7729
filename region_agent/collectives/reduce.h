// The arithmetic of a reduction.
#pragma once

#include <cstddef>
#include <span>

#include "region_agent/collectives/collectives.h"

namespace farsync::collectives {

// Folds the terms from left to right, value by value, whatever the thread's floating-point mode.
// Each has as many values as `result`, which may be one of them. Nothing need be aligned.
//
// The 16-bit floats accumulate in fp32 and are rounded once. Integers wrap. A NaN wins min and max.
void reduce(std::span<const std::byte* const> terms, const Buffer& result, Reduction reduction);

}  // namespace farsync::collectives
