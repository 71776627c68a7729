#include "region_agent/window.h"

#include <algorithm>
#include <cstring>

namespace farsync {
namespace {

template <std::size_t kSize>
void copy_each(std::byte* to, std::int64_t to_stride, const std::byte* from,
               std::int64_t from_stride, std::int64_t count) {
  constexpr auto kStep = static_cast<std::int64_t>(kSize);
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride * kStep, from + i * from_stride * kStep, kSize);
  }
}

void copy_run(std::size_t size, std::byte* to, std::int64_t to_stride, const std::byte* from,
              std::int64_t from_stride, std::int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  switch (size) {
    case 1: return copy_each<1>(to, to_stride, from, from_stride, count);
    case 2: return copy_each<2>(to, to_stride, from, from_stride, count);
    case 4: return copy_each<4>(to, to_stride, from, from_stride, count);
    default: return copy_each<8>(to, to_stride, from, from_stride, count);
  }
}

}  // namespace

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
    : memory_(memory), origin_(origin), begin_(begin), count_(count) {
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) continue;
    if (!axes_.empty() && strides[d] == axes_.back().size * axes_.back().stride) {
      axes_.back().size *= shape[d];
    } else {
      axes_.push_back({shape[d], strides[d]});
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1});
}

std::int64_t Window::offset_of(std::int64_t index) const {
  std::int64_t offset = origin_;
  for (const Axis& axis : axes_) {
    offset += index % axis.size * axis.stride;
    index /= axis.size;
  }
  return offset;
}

std::optional<Buffer> Window::direct() const {
  if (count_ == 0) return memory_.slice(0, 0);
  const Axis& row = axes_.front();
  if (row.stride != 1 || begin_ % row.size + count_ > row.size) return std::nullopt;
  return memory_.slice(offset_of(begin_), count_);
}

void Window::read(const Buffer& packed) const { copy(packed, true); }
void Window::write(const Buffer& packed) const { copy(packed, false); }

void Window::copy(const Buffer& packed, bool to_packed) const {
  const Axis& row = axes_.front();
  for (std::int64_t done = 0; done < count_;) {
    const std::int64_t index = begin_ + done;
    const std::int64_t run = std::min(count_ - done, row.size - index % row.size);
    auto* here = static_cast<std::byte*>(memory_.slice(offset_of(index), run).data);
    auto* there = static_cast<std::byte*>(packed.slice(done, run).data);
    if (to_packed) {
      copy_run(size_of(type()), there, 1, here, row.stride, run);
    } else {
      copy_run(size_of(type()), here, row.stride, there, 1, run);
    }
    done += run;
  }
}

}  // namespace farsync
