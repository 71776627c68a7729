// A rank's share of the anchor, and the work of a round on real tensors.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "proto/messages.h"
#include "region_agent/mover.h"
#include "rounds/rank_machine.h"

namespace farsync {

// Used on the trainer's thread. Every call but `digest` is collective.
class Share {
 public:
  // Takes the region's weights as the anchor, until it is given another.
  Share(std::vector<HeldTensor> tensors, int fragments, Collectives& collectives, int rank,
        int ranks);

  const std::shared_ptr<const Layout>& layout() const { return layout_; }
  std::span<const HeldTensor> tensors() const { return tensors_; }

  // Takes the memory and strides of a tensor that is otherwise as it was. Not collective.
  void move(const HeldTensor& tensor);

  // The layout's tensors, with the digests of the frozen ones.
  Model describe();

  // Hands over this rank's AnchorChunks and FrozenChunks.
  void upload(const std::function<void(Message)>& send);

  // Replaces these chunks of the anchor, and sets all the weights to the anchor.
  void install(const rank::Chunks& values);

  rank::Chunks quantise(const Call& call);

  // Returns the digest of this rank's share of the fragment.
  Digest adopt(const rank::Adopt& update);

  Digest digest() const;

 private:
  struct Owned {
    std::shared_ptr<std::vector<float>> anchor;
    std::vector<float> residual, next_residual;  // Only with feedback.
  };

  std::vector<Wave> plan(std::span<const Chunk> chunks, Source source) const;
  void for_each_unsynchronised(const std::function<void(const Chunk&, const ChunkWeights&)>& use);
  std::span<float> anchor_of(const Chunk& chunk) const { return *owned_.at(chunk.index).anchor; }
  Digest adopt(std::span<const Wave> waves, const Call& call, const rank::Chunks& codes);

  Collectives& collectives_;
  const Kernels& kernels_ = simd_kernels();
  const int rank_, ranks_;
  const std::shared_ptr<const Layout> layout_;
  std::vector<HeldTensor> tensors_;  // Never resized, as the mover points into it.
  const Sharding sharding_;
  Mover mover_{tensors_, collectives_, kernels_, rank_};
  std::vector<std::vector<Wave>> fragments_;
  std::map<std::size_t, Owned> owned_;
};

}  // namespace farsync
