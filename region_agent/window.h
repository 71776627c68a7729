// Slices of tensors, and copying their values between strided memory and a packed buffer.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

#include "core/buffer.h"
#include "core/tensor.h"
#include "device/strided.h"

namespace farsync {

// A box within a tensor. Its values are numbered in its own row-major order, which follows the
// tensor's. So those that lie in any run of the tensor are a run of the slice as well.
struct Slice {
  Shape offset, shape;

  auto operator<=>(const Slice&) const = default;

  bool overlaps(const Slice& other) const;

  // How many of its values come before value `index` of a tensor of that shape.
  std::int64_t values_before(std::int64_t index, const Shape& tensor) const;
};

Shape row_major_strides(const Shape& shape);

// Values `begin` to `begin + count` of a slice, wherever they lie in memory.
class Window {
 public:
  // Value 0 of the slice is at `memory.data` + `origin`, which need not be inside the memory.
  Window(const Buffer& memory, std::int64_t origin, const Shape& shape, const Shape& strides,
         std::int64_t begin, std::int64_t count);

  std::int64_t count() const { return run_.count; }
  DType type() const { return memory_.type; }
  const Stream& stream() const { return memory_.stream; }

  // The values themselves, if they are consecutive in memory.
  std::optional<Buffer> direct() const;

  // Both are enqueued on the memory's stream. `packed` is on the same device, or pinned.
  void read(const Buffer& packed) const;
  void write(const Buffer& packed) const;

 private:
  void copy(const Buffer& packed, bool to_packed) const;

  Buffer memory_;
  StridedRun run_;  // Its axes are merged where one continues another.
};

}  // namespace farsync
