#include "device/backend.h"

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

void copy_row(std::size_t size, std::byte* to, std::int64_t to_stride, const std::byte* from,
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

class Host final : public Backend {
  int count() const override { return 1; }
  std::string model(const Stream&) const override { return "CPU"; }
  void with_current(const Stream&, const std::function<void()>& call) const override { call(); }
  bool holds(const Stream&, const void*) const override { return true; }

  // Only the pages that get touched take memory.
  Memory allocate(const Stream&, std::size_t bytes) const override {
    return Memory(new std::byte[bytes]);
  }
  Memory allocate_pinned(const Stream& on, std::size_t bytes) const override {
    return allocate(on, bytes);
  }

  std::shared_ptr<const Stream> make_stream(const Stream&) const override {
    return std::make_shared<Stream>();
  }

  Event record(const Stream&) const override { return {}; }

  void copy(const Stream&, void* to, const void* from, std::size_t bytes) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void copy(const Stream&, const StridedCopy& copy) const override {
    const StridedRun& run = copy.run;
    const StridedRun::Axis& row = run.axes[0];
    const auto size = static_cast<std::int64_t>(copy.value_bytes);
    for (std::int64_t done = 0; done < run.count;) {
      const std::int64_t count =
          std::min(run.count - done, row.size - (run.begin + done) % row.size);
      std::byte* const strided = static_cast<std::byte*>(copy.strided) + run.offset_of(done) * size;
      std::byte* const packed = static_cast<std::byte*>(copy.packed) + done * size;
      if (copy.to_packed) {
        copy_row(size, packed, 1, strided, row.stride, count);
      } else {
        copy_row(size, strided, row.stride, packed, 1, count);
      }
      done += count;
    }
  }

  void zero(const Stream&, void* data, std::size_t bytes) const override {
    std::fill_n(static_cast<std::byte*>(data), bytes, std::byte{});
  }

  Seconds time(const Stream&, const std::function<void()>& enqueue) const override {
    const Time start = monotonic_now();
    enqueue();
    return monotonic_now() - start;
  }
};

}  // namespace

const Backend& host_backend() {
  static const Host backend;
  return backend;
}

}  // namespace farsync
