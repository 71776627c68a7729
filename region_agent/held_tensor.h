// A rank's slice of one tensor, in the trainer's own memory.
#pragma once

#include <span>

#include "core/buffer.h"
#include "core/tensor.h"
#include "region_agent/window.h"

namespace farsync {

struct HeldTensor {
  TensorSpec spec;
  Slice slice;
  Buffer memory;  // Its count is the slice's, however far the strides reach.
  Shape strides;

  Window window(std::int64_t begin, std::int64_t count) const {
    return {memory, 0, slice.shape, strides, begin, count};
  }
  Window whole() const { return window(0, memory.count); }

  void set_stream(void* handle) {
    if (!memory.stream.on_host()) memory.stream.handle = handle;
  }
};

// Refuses a tensor that cannot be synchronised as it is described.
void validate(const HeldTensor& tensor);

// Refuses tensors that share memory, since it would be mixed with the anchor twice.
void check_disjoint(std::span<const HeldTensor> tensors);

// The digest of the bytes of consecutive values. `first` numbers the first, and starts a block.
Digest digest_bytes(const Buffer& values, std::int64_t first);

}  // namespace farsync
