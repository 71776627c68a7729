#include "region_agent/transfer_plan.h"

#include <algorithm>

namespace farsync {
namespace {

bool includes(const Holders& holders, int rank) {
  return std::ranges::binary_search(holders.ranks, rank);
}

int giver(const Holders& holders, int owner, Source source) {
  if (source == Source::first) return holders.ranks.front();
  return includes(holders, owner) ? owner : holders.ranks[owner % holders.ranks.size()];
}

}  // namespace

std::vector<Wave> plan_transfers(const Layout& layout, std::span<const Chunk> chunks,
                                 const Sharding& sharding, int rank, int ranks, Source source,
                                 std::size_t wave_bytes) {
  std::vector<Wave> waves;
  std::size_t room = 0;
  for (const Chunk& chunk : chunks) {
    const std::size_t bytes = layout.stored_bytes(chunk);
    if (bytes > room) {
      waves.emplace_back();
      room = std::max(wave_bytes, bytes);
    }
    room -= bytes;

    Wave& wave = waves.back();
    const int owner = chunk.owner(ranks);
    if (owner == rank) wave.owned.push_back(&chunk);
    for (const Piece& piece : chunk.pieces) {
      const Shape& shape = layout.tensors()[piece.tensor].shape;
      for (const Holders& holders : sharding[piece.tensor]) {
        const bool held = includes(holders, rank);
        if (owner != rank && !held) continue;
        const std::int64_t begin = holders.slice.values_before(piece.begin, shape);
        const std::int64_t end = holders.slice.values_before(piece.begin + piece.count, shape);
        if (begin == end) continue;

        const auto with = [&](int peer) {
          return Transfer{&chunk, &piece, &holders.slice, begin, end - begin, peer};
        };
        const int from = giver(holders, owner, source);
        if (from == rank) wave.weights_to_owners.push_back(with(owner));
        if (held) wave.anchor_from_owners.push_back(with(owner));
        if (owner != rank) continue;
        wave.weights_from_holders.push_back(with(from));
        for (const int holder : holders.ranks) wave.anchor_to_holders.push_back(with(holder));
      }
    }
  }
  return waves;
}

}  // namespace farsync
