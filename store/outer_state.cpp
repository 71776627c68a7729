#include "store/outer_state.h"

#include <cstring>
#include <numeric>

#include "compression/codec.h"
#include "compression/kernels.h"
#include "core/error.h"

namespace farsync {

Digest OuterState::load(const AnchorChunk& values) {
  if (values.chunk >= chunks_.size()) fail("the anchor has no chunk {}", values.chunk);
  const Chunk& chunk = layout_->chunks()[values.chunk];
  if (values.payload.size() != chunk.padded_values() * sizeof(float)) {
    fail("chunk {} of the anchor has {} bytes and should have {}", chunk.index,
         values.payload.size(), chunk.padded_values() * sizeof(float));
  }
  auto anchor = std::make_shared<std::vector<float>>(chunk.padded_values());
  std::memcpy(anchor->data(), values.payload.bytes().data(), values.payload.size());
  chunks_[chunk.index].anchor = anchor;
  return simd_kernels().digest(*anchor, chunk.first_block);
}

OuterState::Merged OuterState::merge(const RoundClosed& round, std::size_t index,
                                     std::span<const Payload> codes) {
  const Chunk& chunk = layout_->chunks()[index];
  State& state = chunks_[index];
  if (state.anchor.use_count() > 1)
    state.anchor = std::make_shared<std::vector<float>>(*state.anchor);
  if (chunk.kind == Kind::trained) state.momentum.resize(chunk.padded_values());
  if (round.call.sync.feedback != 0) state.residual.resize(chunk.padded_values());

  const auto total = static_cast<double>(std::reduce(round.samples.begin(), round.samples.end()));
  std::vector<MergeTask::Offer> offers;
  for (std::size_t region = 0; region < round.samples.size(); ++region) {
    const auto samples = static_cast<double>(round.samples[region]);
    if (samples > 0) offers.push_back({codes[region].bytes(), static_cast<float>(samples / total)});
  }

  const Codec codec = round.call.codec_for(chunk.kind);
  auto [update, room] = Payload::allocate(codes_size(codec, chunk.blocks));
  const Digest digest =
      simd_kernels().merge({.codec = codec,
                            .offers = offers,
                            .lr = static_cast<float>(round.outer.lr),
                            .momentum_decay = static_cast<float>(round.outer.momentum),
                            .feedback = static_cast<float>(round.call.sync.feedback),
                            .momentum = state.momentum,
                            .residual = state.residual,
                            .anchor = *state.anchor,
                            .first_block = chunk.first_block,
                            .update = room});
  return {update, digest};
}

Payload OuterState::anchor(std::size_t chunk) const {
  const std::shared_ptr<std::vector<float>>& anchor = chunks_[chunk].anchor;
  return {anchor, std::as_bytes(std::span(*anchor))};
}

}  // namespace farsync
