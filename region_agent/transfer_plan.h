// The transfer plan: which values travel between the ranks that hold a tensor's slices and the
// ranks that own its chunks. It is a pure function of the layout and the slices, so every rank
// works out its own part and the parts agree.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/layout.h"
#include "region_agent/window.h"

namespace farsync {

// The ranks, in order, that hold one slice of a tensor.
struct Holders {
  Slice slice;
  std::vector<int> ranks;
};

// For each tensor of a layout, the slices that tile it.
using Sharding = std::vector<std::vector<Holders>>;

// The values that one piece of a chunk has in common with one slice.
struct Transfer {
  const Chunk* chunk;
  const Piece* piece;
  const Slice* slice;
  std::int64_t begin, count;  // In the slice's order.
  int peer;                   // May be this rank.
};

// One all-to-all's worth of chunks. Transfers between two ranks are in the same order on both.
struct Wave {
  std::vector<const Chunk*> owned;
  std::vector<Transfer> weights_to_owners, weights_from_holders;  // One holder of each slice.
  std::vector<Transfer> anchor_to_holders, anchor_from_owners;    // All of them.
};

// Which of a slice's holders gives its weights to an owner.
enum class Source {
  nearest,  // The owner itself if it is one. For when they all hold the same.
  first,    // The lowest rank. For the first anchor, as a checkpoint may be loaded by rank 0 alone.
};

// The chunks of a wave add up to no more than this, which bounds the buffer that it needs.
inline constexpr std::size_t kWaveBytes = std::size_t{32} << 20;

// The waves point into the layout and the sharding.
std::vector<Wave> plan_transfers(const Layout& layout, std::span<const Chunk> chunks,
                                 const Sharding& sharding, int rank, int ranks, Source source,
                                 std::size_t wave_bytes = kWaveBytes);

}  // namespace farsync
