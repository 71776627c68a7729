#include "region_agent/window.h"

#include <algorithm>

#include "device/backend.h"

namespace farsync {

bool Slice::overlaps(const Slice& other) const {
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (std::max(offset[d], other.offset[d]) >=
        std::min(offset[d] + shape[d], other.offset[d] + other.shape[d])) {
      return false;
    }
  }
  return true;
}

std::int64_t Slice::values_before(std::int64_t index, const Shape& tensor) const {
  std::int64_t row = count_of(tensor), own_row = count_of(shape);
  if (index >= row || own_row == 0) return own_row;
  std::int64_t before = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    row /= tensor[d];
    own_row /= shape[d];
    const std::int64_t at = index / row - offset[d];
    before += std::clamp<std::int64_t>(at, 0, shape[d]) * own_row;
    if (at < 0 || at >= shape[d]) break;
    index %= row;
  }
  return before;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Window::Window(const Buffer& memory, std::int64_t origin, const Shape& shape, const Shape& strides,
               std::int64_t begin, std::int64_t count)
    : memory_(memory), run_{.origin = origin, .begin = begin, .count = count} {
  StridedRun::Axis* last = nullptr;
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    if (last != nullptr && strides[d] == last->size * last->stride) {
      last->size *= shape[d];
    } else {
      *(last = &run_.axes[run_.dimensions++]) = {shape[d], strides[d]};
    }
  }
  if (last == nullptr) run_.axes[run_.dimensions++] = {1, 1};
}

std::optional<Buffer> Window::direct() const {
  if (run_.count == 0) return memory_.slice(0, 0);
  const StridedRun::Axis& row = run_.axes[0];
  if (row.stride != 1 || run_.begin % row.size + run_.count > row.size) return std::nullopt;
  return memory_.slice(run_.offset_of(0), run_.count);
}

void Window::read(const Buffer& packed) const { copy(packed, true); }
void Window::write(const Buffer& packed) const { copy(packed, false); }

void Window::copy(const Buffer& packed, bool to_packed) const {
  const Backend& backend = backend_of(stream());
  if (const std::optional<Buffer> values = direct()) {
    backend.copy(stream(), to_packed ? packed.data : values->data,
                 to_packed ? values->data : packed.data, values->bytes());
  } else {
    backend.copy(stream(), {memory_.data, packed.data, size_of(type()), to_packed, run_});
  }
}

}  // namespace farsync
