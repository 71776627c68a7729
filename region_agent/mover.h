// Runs the waves of a transfer plan, through a buffer of fixed size. Values that are consecutive in
// memory are sent, received and computed on where they lie. So for a model that every rank holds
// whole, an offer moves nothing, and an adoption moves the anchor once.
#pragma once

#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "compression/kernels.h"
#include "region_agent/collectives/collectives.h"
#include "region_agent/held_tensor.h"
#include "region_agent/transfer_plan.h"

namespace farsync {

class Mover {
 public:
  using AnchorOf = std::function<std::span<float>(const Chunk&)>;

  // `tensors` are in the layout's order.
  Mover(std::span<const HeldTensor> tensors, Collectives& collectives, const Kernels& kernels,
        int rank)
      : tensors_(tensors), collectives_(collectives), kernels_(kernels), rank_(rank) {}

  // Collective. Brings the weights of each owned chunk here. They last until the next call.
  std::vector<ChunkWeights> gather(const Wave& wave);

  // The weights of each owned chunk where this rank holds a whole piece in one run; else no data.
  std::vector<ChunkWeights> in_place(const Wave& wave) const;

  // Collective. Sends the anchor to the holders, who mix it into all but the weights in place.
  void spread(const Wave& wave, const AnchorOf& anchor_of, float mix);

 private:
  static constexpr std::size_t kBufferBytes = 3 * kWaveBytes;  // Out, in, and reordered.

  Buffer take(std::int64_t count, DType type);
  Buffer readable(const Window& window);
  Window in_tensor(const Transfer& transfer) const;
  Window in_piece(const Transfer& transfer, const Buffer& piece) const;
  std::optional<Buffer> direct(const Transfer& transfer) const;
  std::vector<ChunkWeights> direct_weights(const Wave& wave,
                                           std::span<const Transfer> transfers) const;

  const std::span<const HeldTensor> tensors_;
  Collectives& collectives_;
  const Kernels& kernels_;
  const int rank_;

  // Only the pages that a wave touches take memory.
  const std::unique_ptr<std::byte[]> buffer_{new std::byte[kBufferBytes]};
  std::pmr::monotonic_buffer_resource arena_{buffer_.get(), kBufferBytes};
};

}  // namespace farsync
