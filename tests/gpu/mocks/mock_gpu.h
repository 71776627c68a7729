// What the mock GPU and the mock NCCL share.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace farsync::test {

// An address on the mock GPU has this bit set, so that the host faults if it follows one.
inline constexpr std::uintptr_t kMockGpuBit = std::uintptr_t{1} << 54;

inline bool is_on_mock_gpu(const void* data) {
  return (reinterpret_cast<std::uintptr_t>(data) & kMockGpuBit) != 0;
}

inline std::byte* really_at(const void* data) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(data) & ~kMockGpuBit);
}

// A stream is a thread, so work that is not ordered really does race. None is ever destroyed.
class MockStream {
 public:
  MockStream() {
    std::thread([this] {
      while (true) next()();
    }).detach();
  }

  void enqueue(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    has_work_.notify_one();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return !queue_.empty(); });
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    return work;
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::function<void()>> queue_;
};

}  // namespace farsync::test
