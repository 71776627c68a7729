// A rank's stream for collectives, and its non-blocking NCCL communicator. No call here waits for a
// peer, and any thread may make any.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "device/backend.h"
#include "region_agent/collectives/nccl_library.h"

namespace farsync::collectives {

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  using Calls = std::function<void(const nccl::Library&, nccl::Comm, void* stream)>;

  Communicator(const Backend& backend, const Stream& gpu)
      : backend_(backend), stream_(backend.make_stream(gpu)) {}

  const Backend& backend() const { return backend_; }
  const Stream& stream() const { return *stream_; }

  // NCCL goes on with these two on a thread of its own. Until `is_settled`, nothing has reached the
  // stream, and neither may be called again. A region of one rank calls neither, and needs no NCCL.
  void connect(const nccl::UniqueId& id, int rank, int ranks);
  void launch(const Calls& calls);

  // Throws if NCCL has failed, in those or later.
  bool is_settled();

  // Lets what has been sent arrive first, or else ends the kernels on the stream where they are.
  // Either can hang, so this gives up after `limit`.
  enum class Ending { flush, abort };
  void close(Ending ending, Seconds limit);

 private:
  void call(const std::function<void(const nccl::Library&)>& action);
  bool poll() const;
  bool flush(Time deadline) const;
  void release(Ending ending, Seconds limit);

  const Backend& backend_;
  const std::shared_ptr<const Stream> stream_;

  std::mutex mutex_;  // NCCL takes one call at a time.
  nccl::Comm comm_ = nullptr;
  bool released_ = false;
};

}  // namespace farsync::collectives
