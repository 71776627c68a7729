#include "region_agent/held_tensor.h"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>

#include "core/error.h"
#include "core/layout.h"
#include "device/backend.h"

namespace farsync {

void validate(const HeldTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  const Slice& slice = tensor.slice;
  const bool synchronised = is_synchronised(spec.kind);
  if (synchronised && tensor.memory.type > DType::f16) {
    refuse(
        "`{}` is {}, and only fp32, bf16 and fp16 can be synchronised: convert it, or make it "
        "frozen or local",
        spec.label(), name_of(tensor.memory.type));
  }
  for (std::size_t d = 0; d < spec.shape.size(); ++d) {
    if (slice.offset[d] < 0 || slice.shape[d] < 0 ||
        slice.offset[d] > spec.shape[d] - slice.shape[d]) {
      refuse("`{}` has the shape {}, and its slice of {} at {} is not inside that", spec.label(),
             spec.shape, slice.shape, slice.offset);
    }
  }
  const Stream& stream = tensor.memory.stream;
  const Backend& backend = backend_of(stream);
  if (count_of(slice.shape) == 0) return;
  if (tensor.memory.data == nullptr) refuse("`{}` has no data", spec.label());
  if (!backend.holds(stream, tensor.memory.data)) {
    refuse("`{}` is said to be on {}, and its data is not there", spec.label(), name_of(stream));
  }
  const std::size_t value_bytes = size_of(tensor.memory.type);
  if (!stream.on_host() && !is_aligned(tensor.memory.data, value_bytes)) {
    refuse("`{}` is on a GPU, so its address must be a multiple of {}", spec.label(), value_bytes);
  }
  for (std::size_t d = 0; d < spec.shape.size(); ++d) {
    if (synchronised && tensor.strides[d] == 0 && slice.shape[d] > 1) {
      refuse("`{}` has a stride of 0, so its values share memory: make it contiguous",
             spec.label());
    }
  }
}

void check_disjoint(std::span<const HeldTensor> tensors) {
  // Strided tensors may interleave, so of those only the first value is looked at.
  struct Extent {
    std::uintptr_t begin, end;
    const TensorSpec* spec;
  };
  std::vector<Extent> extents;
  for (const HeldTensor& tensor : tensors) {
    if (tensor.memory.count == 0 || !is_synchronised(tensor.spec.kind)) continue;
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.memory.data);
    extents.push_back(
        {begin, begin + (tensor.whole().direct() ? tensor.memory.bytes() : 1), &tensor.spec});
  }
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  for (std::size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].begin < extents[i - 1].end) {
      refuse("`{}` and `{}` share memory: if they are tied, add one, with the other as its alias",
             extents[i - 1].spec->label(), extents[i].spec->label());
    }
  }
}

Digest digest_bytes(const Buffer& values, std::int64_t first) {
  Digest digest = 0;
  for (std::int64_t at = 0; at < values.count; at += kBlockValues) {
    const Buffer block = values.slice(at, std::min(kBlockValues, values.count - at));
    digest += XXH3_64bits_withSeed(block.data, block.bytes(), first + at);
  }
  return digest;
}

}  // namespace farsync
