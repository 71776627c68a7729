// A rank's chunks of a small model, under the real kernels. The weights are sharded as the anchor
// is, and training is a function of the region and the step, whatever the number of ranks.
#pragma once

#include <array>

#include "compression/kernels.h"
#include "rounds/rank_events.h"

namespace farsync::sims::faults {

class Tensors {
 public:
  Tensors(std::shared_ptr<const Layout> layout, int rank, int ranks, std::uint64_t seed);

  const std::shared_ptr<const Layout>& layout() const { return layout_; }
  Digest digest() const;

  void train(std::uint64_t seed, float drift);
  void add_everywhere(Plane plane, float value);

  std::vector<Message> upload() const;
  void install(const rank::Chunks& anchor);
  rank::Chunks quantise(const Call& call);
  Digest adopt(const rank::Adopt& update);  // That of this rank's part of the fragment.

  // Those of a rank with the same share.
  void copy(Plane plane, const Tensors& from);

 private:
  struct Owned {
    const Chunk* chunk;
    std::array<std::vector<float>, 5> planes;

    std::vector<float>& operator[](Plane plane) { return planes[static_cast<int>(plane)]; }
    const std::vector<float>& anchor() const { return planes.front(); }
    ChunkWeights pieces(float* values) const;
  };

  std::shared_ptr<const Layout> layout_;
  std::vector<Owned> owned_;
  std::vector<std::size_t> unsynchronised_;
};

}  // namespace farsync::sims::faults
