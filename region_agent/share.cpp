#include "region_agent/share.h"

#include <cstring>

#include "compression/codec.h"
#include "core/error.h"
#include "region_agent/census.h"

namespace farsync {
namespace {

std::shared_ptr<const Layout> layout_of(std::span<const HeldTensor> tensors, int fragments) {
  std::vector<TensorSpec> specs;
  for (const HeldTensor& tensor : tensors) specs.push_back(tensor.spec);
  return std::make_shared<Layout>(std::move(specs), fragments);
}

std::vector<HeldTensor> in_canonical_order(std::vector<HeldTensor> tensors) {
  std::ranges::sort(tensors, canonically_before, &HeldTensor::spec);
  return tensors;
}

}  // namespace

Share::Share(std::vector<HeldTensor> tensors, int fragments, Collectives& collectives, int rank,
             int ranks)
    : collectives_(collectives),
      rank_(rank),
      ranks_(ranks),
      layout_(layout_of(tensors, fragments)),
      tensors_(in_canonical_order(std::move(tensors))),
      sharding_(take_census(tensors_, collectives, rank, ranks)) {
  for (int i = 0; i < fragments; ++i)
    fragments_.push_back(plan(layout_->fragment(i), Source::nearest));

  for (const Wave& wave : plan(layout_->synchronised(), Source::first)) {
    std::vector<ChunkWeights> weights = mover_.gather(wave);
    std::vector<CaptureTask> tasks;
    for (const Chunk* chunk : wave.owned) {
      owned_[chunk->index].anchor = std::make_shared<std::vector<float>>(chunk->padded_values());
      tasks.push_back({std::move(weights[tasks.size()]), anchor_of(*chunk)});
    }
    kernels_.capture(tasks).wait();
  }
}

void Share::move(const HeldTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  const auto held = std::ranges::lower_bound(tensors_, spec, canonically_before, &HeldTensor::spec);
  if (held == tensors_.end() || canonically_before(spec, held->spec)) {
    refuse("cannot move `{}`: no {} tensor has that name", spec.label(), name_of(spec.kind));
  }
  if (spec.shape != held->spec.shape || tensor.slice != held->slice ||
      tensor.memory.type != held->memory.type) {
    refuse("cannot move `{}`: its shape, slice or type is not what it was", spec.label());
  }
  held->memory = tensor.memory;
  held->strides = tensor.strides;
}

std::vector<Wave> Share::plan(std::span<const Chunk> chunks, Source source) const {
  return plan_transfers(*layout_, chunks, sharding_, rank_, ranks_, source);
}

void Share::for_each_unsynchronised(
    const std::function<void(const Chunk&, const ChunkWeights&)>& use) {
  for (const Wave& wave : plan(layout_->unsynchronised(), Source::nearest)) {
    const std::vector<ChunkWeights> weights = mover_.gather(wave);
    for (std::size_t i = 0; i < weights.size(); ++i) use(*wave.owned[i], weights[i]);
  }
}

Model Share::describe() {
  std::vector<Digest> digests(tensors_.size());
  for_each_unsynchronised([&](const Chunk& chunk, const ChunkWeights& weights) {
    if (chunk.kind != Kind::frozen) return;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      digests[chunk.pieces[i].tensor] += digest_bytes(weights[i], chunk.pieces[i].begin);
    }
  });
  const Buffer parts{digests.data(), std::ssize(digests), DType::i64};
  collectives_.all_reduce(parts, Reduction::sum, Timing::blocking).wait();

  Model model{{layout_->tensors().begin(), layout_->tensors().end()}};
  for (std::size_t i = 0; i < digests.size(); ++i) model.tensors[i].digest = digests[i];
  return model;
}

void Share::upload(const std::function<void(Message)>& send) {
  // No copy is needed: the anchor cannot change before the coordinator has all of it.
  for (const auto& [index, owned] : owned_) {
    send(AnchorChunk{index, {owned.anchor, std::as_bytes(std::span(*owned.anchor))}});
  }
  for_each_unsynchronised([&](const Chunk& chunk, const ChunkWeights& weights) {
    auto [payload, room] = Payload::allocate(layout_->stored_bytes(chunk));
    for (const Buffer& piece : weights) {
      std::memcpy(room.data(), piece.data, piece.bytes());
      room = room.subspan(piece.bytes());
    }
    send(FrozenChunk{chunk.index, payload});
  });
}

void Share::install(const rank::Chunks& values) {
  for (const auto& [index, payload] : values) {
    const std::span<float> anchor = anchor_of(layout_->chunks()[index]);
    if (payload.size() != anchor.size_bytes()) {
      fail("chunk {} of the anchor arrived with {} bytes and should have {}", index, payload.size(),
           anchor.size_bytes());
    }
    std::memcpy(anchor.data(), payload.bytes().data(), payload.size());
  }
  for (const std::vector<Wave>& waves : fragments_) adopt(waves, {.sync = {.mix = 0}}, {});
}

rank::Chunks Share::quantise(const Call& call) {
  rank::Chunks codes;
  for (const Wave& wave : fragments_[call.fragment]) {
    std::vector<ChunkWeights> weights = mover_.gather(wave);
    std::vector<OfferTask> tasks;
    for (const Chunk* chunk : wave.owned) {
      Owned& owned = owned_.at(chunk->index);
      if (call.sync.feedback != 0) {
        owned.residual.resize(chunk->padded_values());
        owned.next_residual.resize(chunk->padded_values());
      }
      const Codec codec = call.codec_for(chunk->kind);
      const auto [payload, room] = Payload::allocate(codes_size(codec, chunk->blocks));
      codes[chunk->index] = payload;
      tasks.push_back({codec, std::move(weights[tasks.size()]), *owned.anchor, owned.residual,
                       owned.next_residual, room});
    }
    kernels_.offer(tasks, static_cast<float>(call.sync.feedback)).wait();
  }
  return codes;
}

Digest Share::adopt(const rank::Adopt& update) {
  if (update.offered) {
    for (const std::size_t chunk :
         owned_by(layout_->fragment(update.call.fragment), rank_, ranks_)) {
      std::swap(owned_.at(chunk).residual, owned_.at(chunk).next_residual);
    }
  }
  return adopt(fragments_[update.call.fragment], update.call, update.codes);
}

Digest Share::adopt(std::span<const Wave> waves, const Call& call, const rank::Chunks& codes) {
  const auto mix = static_cast<float>(call.sync.mix);
  Digest total = 0;
  for (const Wave& wave : waves) {
    std::vector<ChunkWeights> weights = mover_.in_place(wave);
    std::vector<Digest> digests(wave.owned.size());
    std::vector<AdoptTask> tasks;
    for (std::size_t i = 0; i < wave.owned.size(); ++i) {
      const Chunk& chunk = *wave.owned[i];
      const Payload update = codes.empty() ? Payload{} : codes.at(chunk.index);
      tasks.push_back({call.codec_for(chunk.kind), update.bytes(), anchor_of(chunk),
                       chunk.first_block, std::move(weights[i]), &digests[i]});
    }
    kernels_.adopt(tasks, mix).wait();
    mover_.spread(
        wave, [this](const Chunk& chunk) { return anchor_of(chunk); }, mix);
    for (const Digest digest : digests) total += digest;
  }
  return total;
}

Digest Share::digest() const {
  Digest total = 0;
  for (const auto& [index, owned] : owned_) {
    total += kernels_.digest(*owned.anchor, layout_->chunks()[index].first_block);
  }
  return total;
}

}  // namespace farsync
