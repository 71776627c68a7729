// Carries codes between the host and the workspace's device: through pinned memory, and on a side
// stream for each direction, so that the kernels' stream never waits for an offer to leave. On the
// host there is nothing to carry, and kernels work on the payloads themselves.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "device/workspace.h"

namespace farsync {

// For the trainer's thread, but for `stage`. No call holds up the host.
class Ferry {
 public:
  // A trip of up to `bytes` then allocates nothing on the device. Each part of a trip counts with
  // its aligned size.
  Ferry(Workspace& workspace, std::size_t bytes);

  // `fill` enqueues the kernels that write this room.
  Download send(std::size_t bytes, const std::function<void(std::span<std::byte>)>& fill);

  // Moves codes to where `bring` copies from best. Any thread may call it.
  Payload stage(const Payload& codes) const;

  // `use` enqueues the kernels that read these parts, which it is given as they are on the device.
  using Parts = std::vector<std::span<const std::byte>>;
  void bring(std::vector<Payload> parts, const std::function<void(const Parts&)>& use);

 private:
  struct Direction {
    Arena room;
    std::shared_ptr<const Stream> stream;
    Event free;  // When the last trip is done with the room.

    Direction(const Workspace& workspace, std::size_t bytes);
    std::span<std::byte> take(std::size_t bytes);
  };

  Workspace& workspace_;
  Direction out_, in_;
};

}  // namespace farsync
