// The collectives of one region, for any number of ranks.
//
// Every rank enqueues the same operations in the same order, from one thread at a time, and they
// run in that order. A reduction adds the ranks' values in rank order, so its bits depend on
// nothing but its inputs. After one failure, every later operation fails with the same error.
//
// On a GPU, three things differ.
// - An operation is ordered with its buffers' streams and the GPU's other operations, but not with
//   those on the host. Its `wait` returns before it has run, so a failure may first be thrown by a
//   later one. `on_failure` hears of it at once.
// - A reduction is NCCL's. Every rank gets the same bits, but the order of a sum depends on the
//   machines and the size, and bf16 and fp16 may be rounded after every addition. A mean may scale
//   its terms first, and min and max may pass over a NaN. int16 cannot be reduced.
// - The buffers of one operation are on one GPU, the same in all of a rank's operations.
//
// Nowhere do integers have a mean, or bools a sum.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/error.h"
#include "core/time.h"

namespace farsync {

// The numbers are part of the C API.
enum class Reduction : std::uint8_t { sum, mean, min, max };

// One message of an all-to-all.
struct Parcel {
  int peer;
  Buffer buffer;
};

// Whether the caller goes on with other work before it waits. If not, the operation may run on the
// caller's own thread, which saves two switches of thread.
enum class Timing : std::uint8_t { blocking, background };

class Collectives {
 public:
  struct Options {
    int rank = 0;
    int ranks = 1;
    Seconds deadline{3600};  // How long an operation may make no progress.

    // Takes this rank's address, and returns every rank's once all have called.
    std::function<std::vector<std::string>(const std::string& address)> meet;

    // Called every 100 ms by a thread that waits for an operation. It throws to give up, which
    // aborts the collectives.
    std::function<void()> while_waiting;
  };

  // Abandons what is enqueued, and never waits for a peer for more than a moment.
  virtual ~Collectives() = default;

  // In place.
  virtual Completion all_reduce(Buffer values, Reduction reduction, Timing timing) = 0;

  // `values` holds one equal share for each rank, and `share` receives this rank's.
  virtual Completion reduce_scatter(Buffer values, Buffer share, Reduction reduction,
                                    Timing timing) = 0;

  // The reverse. In both, `share` may be this rank's own part of `values`.
  virtual Completion all_gather(Buffer share, Buffer values, Timing timing) = 0;

  // Any number of parcels to and from any ranks, this one included. Those between two ranks pair
  // up in the order listed. Sends may overlap each other in memory.
  virtual Completion all_to_all(std::vector<Parcel> sends, std::vector<Parcel> receives,
                                Timing timing) = 0;

  virtual Completion broadcast(Buffer values, int root, Timing timing) = 0;

  // Fails every operation, now and from now on, with this reason. Any thread may call it.
  virtual void abort(const std::string& reason) = 0;

  // Collective. Connects the ranks' GPUs, as their first operation there otherwise does. It must
  // come before an all-to-all in which some rank has no parcel. The host needs none of it.
  virtual void use(const Stream& /*device*/) {}

  // Replaces what another thread calls when work on a GPU fails, before the streams go on with
  // whatever that work left in its buffers.
  using FailureHandler = std::function<void(const Error&)>;
  virtual void on_failure(const FailureHandler& /*handler*/) {}
};

}  // namespace farsync
