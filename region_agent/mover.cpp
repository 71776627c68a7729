#include "region_agent/mover.h"

#include <algorithm>

namespace farsync {
namespace {

Buffer& weights_for(const Transfer& transfer, const Wave& wave,
                    std::vector<ChunkWeights>& weights) {
  const auto chunk = std::ranges::lower_bound(wave.owned, transfer.chunk) - wave.owned.begin();
  return weights[chunk][transfer.piece - transfer.chunk->pieces.data()];
}

void append(Mover::Gathered& all, const Wave& wave, std::vector<ChunkWeights> weights) {
  for (std::size_t i = 0; i < weights.size(); ++i)
    all.emplace_back(wave.owned[i], std::move(weights[i]));
}

}  // namespace

Buffer Mover::take(std::int64_t count, DType type) {
  return {arena_.take(count * size_of(type)).data(), count, type, workspace_.stream()};
}

bool Mover::is_here(const Window& window) const { return window.stream() == workspace_.stream(); }

std::optional<Buffer> Mover::direct(const Window& window) const {
  return is_here(window) ? window.direct() : std::nullopt;
}

Buffer Mover::readable(const Window& window) {
  if (const std::optional<Buffer> values = direct(window)) return *values;
  const Buffer packed = take(window.count(), window.type());
  if (is_here(window)) {
    window.read(packed);
  } else {
    const auto [payload, room] = workspace_.pinned().take(packed.bytes());
    window.read({room.data(), packed.count, packed.type});
    workspace_.upload(packed.data, payload);
  }
  return packed;
}

void Mover::write_back(const Window& window, const Buffer& packed) {
  if (is_here(window)) return window.write(packed);
  // The trainer may read a tensor on the host as soon as this returns, so here alone the host
  // waits.
  const auto [payload, room] = workspace_.pinned().take(packed.bytes());
  workspace_.copy_now(room.data(), packed.data, packed.bytes());
  window.write({room.data(), packed.count, packed.type});
}

void Mover::exchange(std::vector<Parcel> sends, std::vector<Parcel> receives) {
  if (ranks_ == 1) {
    for (std::size_t i = 0; i < sends.size(); ++i) {
      const Buffer& from = sends[i].buffer;
      workspace_.backend().copy(from.stream, receives[i].buffer.data, from.data, from.bytes());
    }
    return;
  }
  // With no parcel at all, it would be an all-to-all of the host's, which waits for the other
  // ranks.
  if (sends.empty() && receives.empty() && !workspace_.stream().on_host()) {
    sends = receives = {{rank_, take(0, DType::f32)}};
  }
  collectives_.all_to_all(std::move(sends), std::move(receives), Timing::blocking).wait();
}

Window Mover::in_tensor(const Transfer& transfer) const {
  return tensors_[transfer.piece->tensor].window(transfer.begin, transfer.count);
}

Window Mover::in_piece(const Transfer& transfer, const Buffer& piece) const {
  const Shape strides = row_major_strides(tensors_[transfer.piece->tensor].spec.shape);
  std::int64_t origin = -transfer.piece->begin;
  for (std::size_t d = 0; d < strides.size(); ++d) origin += transfer.slice->offset[d] * strides[d];
  return {piece, origin, transfer.slice->shape, strides, transfer.begin, transfer.count};
}

// The weights themselves, if this transfer need not happen at all.
std::optional<Buffer> Mover::direct(const Transfer& transfer) const {
  if (transfer.peer != rank_ || transfer.count != transfer.piece->count) return std::nullopt;
  return direct(in_tensor(transfer));
}

std::vector<ChunkWeights> Mover::direct_weights(const Wave& wave,
                                                std::span<const Transfer> transfers) const {
  std::vector<ChunkWeights> weights;
  for (const Chunk* chunk : wave.owned) {
    ChunkWeights& pieces = weights.emplace_back();
    for (const Piece& piece : chunk->pieces) {
      pieces.push_back({nullptr, piece.count, tensors_[piece.tensor].memory.type});
    }
  }
  for (const Transfer& transfer : transfers) {
    if (const auto values = direct(transfer)) weights_for(transfer, wave, weights) = *values;
  }
  return weights;
}

Mover::Gathered Mover::in_place(std::span<const Wave> waves) const {
  Gathered all;
  for (const Wave& wave : waves) append(all, wave, direct_weights(wave, wave.anchor_to_holders));
  return all;
}

void Mover::gather_all(std::span<const Wave> waves, const std::function<void(Gathered)>& use) {
  Gathered waiting;
  for (const Wave& wave : waves) {
    append(waiting, wave, gather(wave));
    if (!arena_.empty() || &wave == &waves.back()) use(std::exchange(waiting, {}));
  }
}

std::vector<ChunkWeights> Mover::gather(const Wave& wave) {
  arena_.reset();
  std::vector<Parcel> sends, receives;
  for (const Transfer& transfer : wave.weights_to_owners) {
    if (!direct(transfer)) sends.push_back({transfer.peer, readable(in_tensor(transfer))});
  }

  std::vector<ChunkWeights> weights = direct_weights(wave, wave.weights_from_holders);
  std::vector<std::pair<Window, Buffer>> to_reorder;
  for (const Transfer& transfer : wave.weights_from_holders) {
    if (direct(transfer)) continue;
    Buffer& piece = weights_for(transfer, wave, weights);
    if (piece.data == nullptr) piece = take(piece.count, piece.type);
    const Window window = in_piece(transfer, piece);
    const std::optional<Buffer> place = window.direct();
    receives.push_back({transfer.peer, place ? *place : take(transfer.count, piece.type)});
    if (!place) to_reorder.emplace_back(window, receives.back().buffer);
  }

  exchange(std::move(sends), std::move(receives));
  for (const auto& [window, packed] : to_reorder) window.write(packed);
  return weights;
}

void Mover::spread(const Wave& wave, const AnchorOf& anchor_of, float mix, bool adds) {
  arena_.reset();
  std::vector<Parcel> sends, receives;
  const Transfer* previous = nullptr;
  for (const Transfer& transfer : wave.anchor_to_holders) {
    if (direct(transfer)) continue;
    if (previous != nullptr && previous->piece == transfer.piece &&
        previous->slice == transfer.slice) {
      sends.push_back({transfer.peer, sends.back().buffer});  // Replicas get the same bytes.
    } else {
      const Piece& piece = *transfer.piece;
      const Buffer anchor{anchor_of(*transfer.chunk).data() + piece.offset, piece.count, DType::f32,
                          workspace_.stream()};
      sends.push_back({transfer.peer, readable(in_piece(transfer, anchor))});
    }
    previous = &transfer;
  }

  std::vector<MixTask> tasks;
  std::vector<std::pair<Window, Buffer>> to_write_back;
  for (const Transfer& transfer : wave.anchor_from_owners) {
    if (direct(transfer)) continue;
    receives.push_back({transfer.peer, take(transfer.count, DType::f32)});
    const Window window = in_tensor(transfer);
    tasks.push_back({readable(window), static_cast<float*>(receives.back().buffer.data), adds});
    if (!direct(window)) to_write_back.emplace_back(window, tasks.back().weights);
  }

  exchange(std::move(sends), std::move(receives));
  kernels_.mix(tasks, mix).wait();
  for (const auto& [window, packed] : to_write_back) write_back(window, packed);
}

}  // namespace farsync
