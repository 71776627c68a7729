// What the cases for a GPU share. They do not know whether it is real or simulated.
#pragma once

#include <future>
#include <memory>
#include <span>
#include <vector>

#include "device/workspace.h"

namespace farsync::test {

// The default stream of the last GPU, which is not the one that a new thread starts with if there
// are several. With none, the program exits as skipped, or as failed under FARSYNC_REQUIRE_GPU=1.
Stream the_gpu();

// Arrays on one device, each in an allocation of just its size. Every call waits for the device.
class Arrays {
 public:
  explicit Arrays(const Stream& on) : workspace(on) {}

  template <class T>
  std::span<T> put(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    memory_.push_back(workspace.backend().allocate(workspace.stream(), bytes));
    workspace.copy_now(memory_.back().get(), values.data(), bytes);
    return {reinterpret_cast<T*>(memory_.back().get()), values.size()};
  }

  template <class T>
  std::vector<T> get(std::span<T> there) const {
    std::vector<T> values(there.size());
    workspace.copy_now(values.data(), there.data(), there.size_bytes());
    return values;
  }

  Workspace workspace;

 private:
  std::vector<Memory> memory_;
};

// Stops a stream, as a long kernel would, until it goes out of scope or its time is up.
class Hold {
 public:
  explicit Hold(const Stream& stream, Seconds limit = Seconds{10});
  ~Hold() { release_.set_value(); }

  // If so, the host has been waiting for the stream.
  bool expired() const { return monotonic_now() >= until_; }

 private:
  const Time until_;
  std::promise<void> release_;
};

// A debugger or a sanitizer may make each launch wait for its kernel. Then nothing can be held.
bool launches_are_asynchronous();

}  // namespace farsync::test
