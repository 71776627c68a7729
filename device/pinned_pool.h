// Pinned host memory that is used again, since pinning is slow and may wait for the device.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "core/payload.h"
#include "device/backend.h"

namespace farsync {

// For any number of threads. Its payloads may outlive it.
class PinnedPool {
 public:
  explicit PinnedPool(const Stream& on);

  // As Payload::allocate. The room returns to the pool when the last copy of the payload is gone.
  std::pair<Payload, std::span<std::byte>> take(std::size_t bytes);

  Payload copy_of(std::span<const std::byte> bytes);

  // Grows now, so that taking this much need not.
  void reserve(std::size_t bytes) { take(bytes); }

 private:
  struct State;
  const std::shared_ptr<State> state_;
};

}  // namespace farsync
