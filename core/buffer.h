// Memory on some device, and work that has been enqueued on it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/tensor.h"

namespace farsync {

// The numbers are part of the C API.
enum class Device : std::uint8_t { cpu, cuda };

// Where memory lives, and the queue that orders work on it. The host has no streams.
struct Stream {
  Device device = Device::cpu;
  int index = 0;           // Which GPU, as CUDA numbers them in this process.
  void* handle = nullptr;  // A cudaStream_t. Null is that GPU's default stream.

  bool on_host() const { return device == Device::cpu; }
  bool operator==(const Stream&) const = default;
};

// A view of consecutive values. It owns nothing.
struct Buffer {
  void* data = nullptr;
  std::int64_t count = 0;
  DType type = DType::f32;
  Stream stream;

  std::size_t bytes() const { return static_cast<std::size_t>(count) * size_of(type); }

  Buffer slice(std::int64_t begin, std::int64_t size) const {
    const auto value_bytes = static_cast<std::int64_t>(size_of(type));
    return {static_cast<std::byte*>(data) + begin * value_bytes, size, type, stream};
  }
};

// Enqueued work. Its buffers must stay as they are until `wait` returns or throws.
//
// On a GPU, `wait` does not hold up the host. It only makes sure that what is enqueued on the
// buffers' stream from then on comes after the work.
class [[nodiscard]] Completion {
 public:
  class Work {
   public:
    virtual ~Work() = default;
    virtual void wait() = 0;
  };

  Completion() = default;  // Of work that is over already.
  explicit Completion(std::shared_ptr<Work> work) : work_(std::move(work)) {}

  // Throws if the work failed.
  void wait() const {
    if (work_) work_->wait();
  }

 private:
  std::shared_ptr<Work> work_;
};

}  // namespace farsync
