#include "region_agent/mover.h"

#include <algorithm>

namespace farsync {
namespace {

Buffer& weights_for(const Transfer& transfer, const Wave& wave,
                    std::vector<ChunkWeights>& weights) {
  const auto chunk = std::ranges::lower_bound(wave.owned, transfer.chunk) - wave.owned.begin();
  return weights[chunk][transfer.piece - transfer.chunk->pieces.data()];
}

}  // namespace

Buffer Mover::take(std::int64_t count, DType type) {
  return {arena_.allocate(count * size_of(type)), count, type};
}

Buffer Mover::readable(const Window& window) {
  if (const std::optional<Buffer> values = window.direct()) return *values;
  const Buffer packed = take(window.count(), window.type());
  window.read(packed);
  return packed;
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
  return in_tensor(transfer).direct();
}

std::vector<ChunkWeights> Mover::direct_weights(const Wave& wave,
                                                std::span<const Transfer> transfers) const {
  std::vector<ChunkWeights> weights;
  for (const Chunk* chunk : wave.owned) {
    ChunkWeights& pieces = weights.emplace_back();
    for (const Piece& piece : chunk->pieces) {
      const Buffer& memory = tensors_[piece.tensor].memory;
      pieces.push_back({nullptr, piece.count, memory.type, memory.stream});
    }
  }
  for (const Transfer& transfer : transfers) {
    if (const auto values = direct(transfer)) weights_for(transfer, wave, weights) = *values;
  }
  return weights;
}

std::vector<ChunkWeights> Mover::in_place(const Wave& wave) const {
  return direct_weights(wave, wave.anchor_to_holders);
}

std::vector<ChunkWeights> Mover::gather(const Wave& wave) {
  arena_.release();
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

  collectives_.all_to_all(std::move(sends), std::move(receives), Timing::blocking).wait();
  for (const auto& [window, packed] : to_reorder) window.write(packed);
  return weights;
}

void Mover::spread(const Wave& wave, const AnchorOf& anchor_of, float mix) {
  arena_.release();
  std::vector<Parcel> sends, receives;
  const Transfer* previous = nullptr;
  for (const Transfer& transfer : wave.anchor_to_holders) {
    if (direct(transfer)) continue;
    if (previous != nullptr && previous->piece == transfer.piece &&
        previous->slice == transfer.slice) {
      sends.push_back({transfer.peer, sends.back().buffer});  // Replicas get the same bytes.
    } else {
      const Piece& piece = *transfer.piece;
      const Buffer anchor{&anchor_of(*transfer.chunk)[piece.offset], piece.count};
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
    tasks.push_back({readable(window), static_cast<float*>(receives.back().buffer.data)});
    if (!window.direct()) to_write_back.emplace_back(window, tasks.back().weights);
  }

  collectives_.all_to_all(std::move(sends), std::move(receives), Timing::blocking).wait();
  kernels_.mix(tasks, mix).wait();
  for (const auto& [window, packed] : to_write_back) window.write(packed);
}

}  // namespace farsync
