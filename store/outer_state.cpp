#include "store/outer_state.h"

#include <atomic>
#include <cstring>
#include <numeric>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "compression/merge_rules.h"
#include "core/error.h"

namespace farsync {

namespace {

Payload view_of(const std::shared_ptr<std::vector<float>>& values) {
  return {values, std::as_bytes(std::span(*values))};
}

// Zeros at first. If a reader still holds the values, it keeps them, and these are a copy.
std::span<float> writable(std::shared_ptr<std::vector<float>>& values, const Chunk& chunk) {
  if (!values) values = std::make_shared<std::vector<float>>(chunk.padded_values());
  if (values.use_count() > 1) values = std::make_shared<std::vector<float>>(*values);
  std::atomic_thread_fence(std::memory_order_acquire);  // After the last reader has let go.
  return *values;
}

}  // namespace

Digest OuterState::load(const StateChunk& values) {
  if (values.chunk >= chunks_.size() || values.plane > Plane::residual) {
    fail("the anchor has no chunk {}", values.chunk);
  }
  const Chunk& chunk = layout_->chunks()[values.chunk];
  if (values.payload.size() != chunk.padded_values() * sizeof(float)) {
    fail("chunk {} of the anchor has {} bytes and should have {}", chunk.index,
         values.payload.size(), chunk.padded_values() * sizeof(float));
  }
  const std::span<float> room =
      writable(chunks_[chunk.index][static_cast<int>(values.plane)], chunk);
  std::memcpy(room.data(), values.payload.bytes().data(), values.payload.size());
  return values.plane == Plane::anchor ? simd_kernels().digest(room, chunk.first_block) : 0;
}

OuterState::Merged OuterState::merge(const RoundClosed& round, std::size_t index,
                                     std::span<const Payload> codes) {
  const Chunk& chunk = layout_->chunks()[index];
  auto& [anchor, momentum, residual] = chunks_[index];
  const std::span<float> none;

  const auto total = static_cast<double>(std::reduce(round.samples.begin(), round.samples.end()));
  std::vector<MergeTask::Offer> offers;
  for (std::size_t region = 0; region < round.samples.size(); ++region) {
    const auto samples = static_cast<double>(round.samples[region]);
    if (samples > 0) offers.push_back({codes[region].bytes(), static_cast<float>(samples / total)});
  }

  // Another rule gives the merge its result as the only offer.
  Codec codec = round.call.codec_for(chunk.kind);
  std::vector<float> delta;
  if (round.outer.merge != MergeRule::mean && chunk.kind == Kind::trained) {
    delta = merge_by_rule(round.outer.merge, codec, offers, chunk);
    offers = {{std::as_bytes(std::span(delta)), 1}};
    codec = Codec::fp32;
  }

  // Feedback may have ended with a change of settings. If it starts again, it starts afresh.
  const double feedback = round.call.sync.update_feedback();
  if (feedback == 0) residual.reset();

  const Codec codec_down = round.call.update_codec_for(chunk.kind);
  auto [update, room] = Payload::allocate(codes_size(codec_down, chunk.blocks));
  const Digest digest = simd_kernels().merge(
      {.codec = codec,
       .offers = offers,
       .lr = static_cast<float>(round.outer.lr),
       .momentum_decay = static_cast<float>(round.outer.momentum),
       .feedback = static_cast<float>(feedback),
       .momentum = chunk.kind == Kind::trained ? writable(momentum, chunk) : none,
       .residual = feedback != 0 ? writable(residual, chunk) : none,
       .anchor = writable(anchor, chunk),
       .first_block = chunk.first_block,
       .update = room,
       .codec_down = codec_down,
       .rate = round.call.sync.rate});
  return {update, digest};
}

Payload OuterState::anchor(std::size_t chunk) const { return view_of(chunks_[chunk].front()); }

std::vector<StateChunk> OuterState::chunks() const {
  std::vector<StateChunk> all;
  for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    for (const Plane plane : {Plane::anchor, Plane::momentum, Plane::residual}) {
      if (const Values& values = chunks_[chunk][static_cast<int>(plane)]) {
        all.push_back({plane, chunk, view_of(values)});
      }
    }
  }
  return all;
}

}  // namespace farsync
