// Whether a coordinator can hold a model at all. A few bytes describe one of terabytes, and even
// its layout would take seconds to make.
#pragma once

#include <cstdint>
#include <span>

#include "core/tensor.h"

namespace farsync {

// The machine's memory and swap, or this process's limit on its address space if that is less.
std::uint64_t usable_memory();

// Refuses a valid model whose anchor and layout alone need more than `memory` bytes.
void check_room_for(std::span<const TensorSpec> tensors, std::uint64_t memory);

}  // namespace farsync
