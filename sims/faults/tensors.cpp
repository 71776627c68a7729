#include "sims/faults/tensors.h"

#include "compression/codec.h"
#include "core/random.h"

namespace farsync::sims::faults {

ChunkWeights Tensors::Owned::pieces(float* values) const {
  ChunkWeights buffers;
  for (const Piece& piece : chunk->pieces) {
    buffers.push_back({values != nullptr ? values + piece.offset : nullptr, piece.count});
  }
  return buffers;
}

Tensors::Tensors(std::shared_ptr<const Layout> layout, int rank, int ranks, std::uint64_t seed)
    : layout_(std::move(layout)),
      unsynchronised_(owned_by(layout_->unsynchronised(), rank, ranks)) {
  for (const std::size_t index : owned_by(layout_->synchronised(), rank, ranks)) {
    Owned& owned = owned_.emplace_back(Owned{&layout_->chunks()[index]});
    owned.planes.fill(std::vector<float>(owned.chunk->padded_values()));
  }
  train(seed, 1);
  for (Owned& owned : owned_) owned[Plane::anchor] = owned[Plane::weights];
}

Digest Tensors::digest() const {
  Digest sum = 0;
  for (const Owned& owned : owned_) {
    sum += simd_kernels().digest(owned.anchor(), owned.chunk->first_block);
  }
  return sum;
}

void Tensors::train(std::uint64_t seed, float drift) {
  for (Owned& owned : owned_) {
    Random random(scramble(seed) + owned.chunk->index);
    for (const Piece& piece : owned.chunk->pieces) {
      for (float& weight : std::span(owned[Plane::weights]).subspan(piece.offset, piece.count)) {
        weight += 0.01F * (drift + static_cast<float>(random.uniform()) - 0.5F);
      }
    }
  }
}

void Tensors::add_everywhere(Plane plane, float value) {
  for (Owned& owned : owned_) owned[plane].front() += value;
}

std::vector<Message> Tensors::upload() const {
  std::vector<Message> chunks;
  chunks.reserve(owned_.size());
  for (const Owned& owned : owned_) {
    chunks.emplace_back(AnchorChunk{owned.chunk->index,
                                    Payload::copy_of(std::as_bytes(std::span(owned.anchor())))});
  }
  for (const std::size_t index : unsynchronised_) {
    const std::vector<std::byte> zeros(layout_->stored_bytes(layout_->chunks()[index]));
    chunks.emplace_back(FrozenChunk{index, Payload::copy_of(zeros)});
  }
  return chunks;
}

void Tensors::install(const rank::Chunks& anchor) {
  for (Owned& owned : owned_) {
    if (const auto values = anchor.find(owned.chunk->index); values != anchor.end()) {
      std::memcpy(owned[Plane::anchor].data(), values->second.bytes().data(),
                  values->second.size());
    }
    owned[Plane::weights] = owned.anchor();
    std::ranges::fill(owned[Plane::residual], 0);
  }
}

rank::Chunks Tensors::quantise(const Call& call) {
  rank::Chunks offer;
  for (Owned& owned : owned_) {
    if (!contains(layout_->fragment(call.fragment), owned.chunk->index)) continue;
    const Codec codec = call.codec_for(owned.chunk->kind);
    const auto [codes, room] = Payload::allocate(codes_size(codec, owned.chunk->blocks));
    OfferTask task{codec, owned.pieces(owned[Plane::weights].data()), owned.anchor(), {}, {}, room};
    task.rate = call.sync.rate;
    if (call.sync.offer_feedback() != 0) {
      task.residual = owned[Plane::residual];
      task.next_residual = owned[Plane::next_residual];
    }
    simd_kernels().offer({&task, 1}, static_cast<float>(call.sync.offer_feedback())).wait();
    offer[owned.chunk->index] = codes;
  }
  return offer;
}

Digest Tensors::adopt(const rank::Adopt& update) {
  Digest sum = 0;
  for (Owned& owned : owned_) {
    const Chunk& chunk = *owned.chunk;
    if (!contains(layout_->fragment(update.call.fragment), chunk.index)) continue;
    if (update.offered) owned[Plane::residual].swap(owned[Plane::next_residual]);
    const Payload codes = update.codes.empty() ? Payload{} : update.codes.at(chunk.index);
    Digest digest = 0;
    const auto adopt_into = [&](std::span<float> anchor, float* weights) {
      const AdoptTask task{update.call.update_codec_for(chunk.kind),
                           codes.bytes(),
                           anchor,
                           chunk.first_block,
                           owned.pieces(weights),
                           &digest};
      simd_kernels().adopt({&task, 1}, static_cast<float>(update.call.sync.mix)).wait();
    };
    std::vector<float>& weights = owned[Plane::weights];
    if (update.keeps_work) adopt_into(weights, nullptr);
    adopt_into(owned[Plane::anchor], update.keeps_work ? nullptr : weights.data());
    sum += digest;
  }
  return sum;
}

void Tensors::copy(Plane plane, const Tensors& from) {
  for (std::size_t i = 0; i < owned_.size(); ++i) {
    owned_[i][plane] = from.owned_.at(i).planes[static_cast<int>(plane)];
  }
}

}  // namespace farsync::sims::faults
