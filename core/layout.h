// The layout: every tensor of a model in one canonical order, cut into fragments and chunks.
//
// Each tensor is padded with zeros to a whole number of blocks, so that no two share a scale and a
// kernel sees nothing but whole blocks of the anchor. The layout depends only on the number of
// fragments and on the tensors' names, shapes and kinds. Logs refer to chunks by number, so a
// change to it is a change of format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace farsync {

inline constexpr std::int64_t kBlockValues = 256;
inline constexpr std::int64_t kMaxChunkBlocks = 1024;

constexpr std::int64_t blocks_for(std::int64_t values) {
  return (values + kBlockValues - 1) / kBlockValues;
}

// The values of one tensor that lie in one chunk.
struct Piece {
  std::size_t tensor;   // An index into Layout::tensors().
  std::int64_t begin;   // In the tensor's row-major order.
  std::int64_t count;   // Padding not included.
  std::int64_t offset;  // In the chunk: a multiple of kBlockValues.
};

struct Chunk {
  std::size_t index;
  Kind kind;
  std::int64_t first_block;  // In the whole layout. It keys the digest.
  std::int64_t blocks;
  std::vector<Piece> pieces;

  std::size_t padded_values() const { return static_cast<std::size_t>(blocks * kBlockValues); }

  // The rank that holds this chunk's anchor in a region of so many ranks.
  int owner(int ranks) const { return static_cast<int>(index % static_cast<std::size_t>(ranks)); }
};

class Layout {
 public:
  // Refuses an invalid model.
  Layout(std::vector<TensorSpec> tensors, int fragments);

  std::span<const TensorSpec> tensors() const { return tensors_; }
  int fragment_count() const { return static_cast<int>(first_chunk_.size()) - 1; }

  // A model of fewer blocks than fragments has empty ones.
  std::span<const Chunk> fragment(int index) const;

  // The chunks of all the fragments, then those of the tensors that are in no round.
  std::span<const Chunk> chunks() const { return chunks_; }
  std::span<const Chunk> synchronised() const { return chunks().first(first_chunk_.back()); }
  std::span<const Chunk> unsynchronised() const { return chunks().subspan(first_chunk_.back()); }

  // How many values the rounds synchronise.
  std::int64_t parameters() const { return parameters_; }

  // The size of a chunk's pieces without padding, which is how an unsynchronised one is stored.
  std::size_t stored_bytes(const Chunk& chunk) const;

  // Which tensors a chunk holds, for messages: "`a`", or "one of `a` to `c`".
  std::string describe(std::size_t chunk) const;

 private:
  std::vector<TensorSpec> tensors_;
  std::vector<Chunk> chunks_;
  std::vector<std::size_t> first_chunk_;  // Of each fragment, and one past the last.
  std::int64_t parameters_ = 0;
};

// Whether `index` numbers one of these consecutive chunks.
inline bool contains(std::span<const Chunk> chunks, std::size_t index) {
  return !chunks.empty() && chunks.front().index <= index && index <= chunks.back().index;
}

// The indices of those among `chunks` that one rank owns.
std::vector<std::size_t> owned_by(std::span<const Chunk> chunks, int rank, int ranks);

}  // namespace farsync
