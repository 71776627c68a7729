// Memory, streams and copies on one kind of device. Each folder beside this file is one back end.
//
// Any thread may make any call. A call's stream says which device it is about: the thread's current
// device does not matter, and is left as it was. On the host, work is over when its call returns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/buffer.h"
#include "core/time.h"
#include "device/strided.h"

namespace farsync {

// Allocating or freeing it may wait for the whole device, so neither belongs in a step.
using Memory = std::shared_ptr<std::byte[]>;

// Called every 100 ms by a thread that waits for a device. It throws to give up.
using WhileWaiting = std::function<void()>;

// A point in a stream's work.
class Event {
 public:
  class Mark {
   public:
    virtual ~Mark() = default;
    virtual bool reached() const = 0;
    virtual void precede(const Stream& stream) const = 0;
  };

  Event() = default;  // Of work that is over already, as the host's always is.
  explicit Event(std::shared_ptr<const Mark> mark) : mark_(std::move(mark)) {}

  bool is_trivial() const { return !mark_; }

  // Both throw if the device has failed. Only `wait` holds up the host, and it sleeps meanwhile.
  bool reached() const { return !mark_ || mark_->reached(); }
  void wait(const WhileWaiting& while_waiting = {}) const;

  // What is enqueued on `stream` from now on comes after this point.
  void precede(const Stream& stream) const {
    if (mark_) mark_->precede(stream);
  }

 private:
  std::shared_ptr<const Mark> mark_;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // How many such devices this process sees, and what one is: "NVIDIA H100 80GB HBM3".
  virtual int count() const = 0;
  virtual std::string model(const Stream& on) const = 0;

  // Calls another library, which works on the thread's current device.
  virtual void with_current(const Stream& on, const std::function<void()>& call) const = 0;

  // Whether this is the device's own memory, as far as it can tell.
  virtual bool holds(const Stream& on, const void* data) const = 0;

  // Uninitialised, and aligned to kAlignment. Pinned memory is the host's, and the device can reach
  // it while the host does something else.
  virtual Memory allocate(const Stream& on, std::size_t bytes) const = 0;
  virtual Memory allocate_pinned(const Stream& on, std::size_t bytes) const = 0;

  // A new stream that is ordered with no other, not even the default one. Its owner's end waits for
  // its work.
  virtual std::shared_ptr<const Stream> make_stream(const Stream& on) const = 0;

  virtual Event record(const Stream& stream) const = 0;

  // Either side may be on the host. If that memory is not pinned, the call may wait for the stream.
  virtual void copy(const Stream& stream, void* to, const void* from, std::size_t bytes) const = 0;

  // Both sides are on the device, or pinned.
  virtual void copy(const Stream& stream, const StridedCopy& copy) const = 0;

  virtual void zero(const Stream& stream, void* data, std::size_t bytes) const = 0;

  // Waits for what `enqueue` puts on the stream, and says how long the device took over it.
  virtual Seconds time(const Stream& stream, const std::function<void()>& enqueue) const = 0;
};

const Backend& host_backend();

// Refuses, with the reason, if CUDA is not built in, or there is no driver or no GPU.
const Backend& cuda_backend();

// Refuses a device that is not there.
const Backend& backend_of(const Stream& stream);

// The device, as PyTorch names it: "cpu" or "cuda:1".
std::string name_of(const Stream& stream);

// What kernels need of the memory that the agent gives them: the size of their widest access.
inline constexpr std::size_t kAlignment = 16;

// The room to leave for so many bytes. It is a whole number of a GPU's cache lines, since a warp's
// accesses that straddle one take longer.
constexpr std::size_t aligned_size(std::size_t bytes) { return (bytes + 127) / 128 * 128; }

inline bool is_aligned(const void* data, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
}

}  // namespace farsync
