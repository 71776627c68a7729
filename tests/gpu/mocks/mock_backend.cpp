// As much of a GPU as the collectives use.

#include <cstring>
#include <future>

#include "tests/gpu/gpus.h"
#include "tests/gpu/mocks/mock_gpu.h"

namespace farsync::test {
namespace {

MockStream& queue_of(const Stream& stream) { return *static_cast<MockStream*>(stream.handle); }

class Mark final : public Event::Mark {
 public:
  explicit Mark(const Stream& stream) {
    const auto promise = std::make_shared<std::promise<void>>();
    future_ = promise->get_future();
    queue_of(stream).enqueue([promise] { promise->set_value(); });
  }

  bool reached() const override {
    return future_.wait_for(Seconds{0}) == std::future_status::ready;
  }

  void precede(const Stream& stream) const override {
    queue_of(stream).enqueue([future = future_] { future.wait(); });
  }

 private:
  std::shared_future<void> future_;
};

class MockBackend final : public farsync::Backend {
  int count() const override { return 2; }
  std::string model(const Stream&) const override { return "a mock GPU"; }
  void with_current(const Stream&, const std::function<void()>& call) const override { call(); }
  bool holds(const Stream&, const void* data) const override { return is_on_mock_gpu(data); }

  Memory allocate(const Stream& on, std::size_t bytes) const override {
    Memory real = allocate_pinned(on, bytes);
    return {real, real.get() + kMockGpuBit};
  }

  Memory allocate_pinned(const Stream&, std::size_t bytes) const override {
    return std::make_shared<std::byte[]>(bytes);
  }

  std::shared_ptr<const Stream> make_stream(const Stream& on) const override {
    return {new Stream{on.device, on.index, new MockStream}, [this](const Stream* stream) {
              record(*stream).wait();
              delete stream;
            }};
  }

  Event record(const Stream& stream) const override {
    return Event(std::make_shared<Mark>(stream));
  }

  void copy(const Stream& stream, void* to, const void* from, std::size_t bytes) const override {
    if (bytes == 0) return;
    queue_of(stream).enqueue([=] { std::memcpy(really_at(to), really_at(from), bytes); });
  }

  void zero(const Stream& stream, void* data, std::size_t bytes) const override {
    queue_of(stream).enqueue([=] { std::memset(really_at(data), 0, bytes); });
  }

  void copy(const Stream&, const StridedCopy&) const override { fail("a mock has no kernels"); }
  Seconds time(const Stream&, const std::function<void()>&) const override {
    fail("a mock has no clock");
  }
};

}  // namespace

const farsync::Backend& mock_backend() {
  static const MockBackend kBackend;
  return kBackend;
}

}  // namespace farsync::test
