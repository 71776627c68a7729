// The digest of each chunk of the anchor, from which that of any rank's share follows.
#pragma once

#include <span>
#include <vector>

#include "core/layout.h"

namespace farsync::coordinator {

class Digests {
 public:
  explicit Digests(std::size_t chunks = 0) : chunks_(chunks) {}

  void set(std::size_t chunk, Digest digest) {
    whole_ += digest - chunks_[chunk];
    chunks_[chunk] = digest;
  }

  Digest of(std::size_t chunk) const { return chunks_[chunk]; }
  Digest whole() const { return whole_; }

  // Of what each of so many ranks owns among these chunks.
  std::vector<Digest> by_owner(std::span<const Chunk> chunks, int ranks) const {
    std::vector<Digest> shares(ranks);
    for (const Chunk& chunk : chunks) shares[chunk.owner(ranks)] += chunks_[chunk.index];
    return shares;
  }

 private:
  std::vector<Digest> chunks_;
  Digest whole_ = 0;
};

}  // namespace farsync::coordinator
