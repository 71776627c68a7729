// What the agent keeps on one device in order to work there without holding up the host: a stream
// of its own, and memory that is allocated once and then used again.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/payload.h"
#include "device/backend.h"
#include "device/pinned_pool.h"

namespace farsync {

// Hands out device memory piece by piece, and takes it all back at once. It grows and never frees.
class Arena {
 public:
  Arena(const Stream& on, std::size_t least_slab) : on_(on), least_slab_(least_slab) {}

  std::span<std::byte> take(std::size_t bytes);

  // Work that is still enqueued may use what was taken, if it is ordered before the next use.
  void reset() { slab_ = used_ = 0; }
  bool empty() const { return slab_ == 0 && used_ == 0; }

 private:
  const Stream on_;
  const std::size_t least_slab_;
  std::vector<std::pair<Memory, std::size_t>> slabs_;
  std::size_t slab_ = 0, used_ = 0;
};

// Bytes on the host that may be read once `ready` is reached.
struct Download {
  Payload bytes;
  Event ready;
};

// For one thread at a time, but for `pinned`.
class Workspace {
 public:
  explicit Workspace(const Stream& on, WhileWaiting while_waiting = {});

  const Backend& backend() const { return backend_; }
  const Stream& stream() const { return *stream_; }
  PinnedPool& pinned() { return pinned_; }

  // Keeps an enqueued copy's source from being used again until the stream has got this far.
  void keep(std::vector<Payload> sources, const Stream& stream);

  // These two only enqueue. `from` is in pinned memory.
  void upload(void* to, const Payload& from);
  Download download(std::span<const std::byte> from, const Stream& stream);

  // These hold up the host until the stream is idle. The copy is between any two kinds of memory.
  void wait() const;
  void copy_now(void* to, const void* from, std::size_t bytes) const;

 private:
  const Backend& backend_;
  const WhileWaiting while_waiting_;
  PinnedPool pinned_;
  std::deque<std::pair<Event, std::vector<Payload>>> kept_;
  const std::shared_ptr<const Stream> stream_;
};

}  // namespace farsync
