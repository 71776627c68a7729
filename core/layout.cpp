#include "core/layout.h"

#include <algorithm>

namespace farsync {
namespace {

// Small fragments get this many chunks for ranks and streams to share, if that leaves each chunk
// large enough to bear its header and its zstd tables.
constexpr std::int64_t kChunksWanted = 16;
constexpr std::int64_t kMinChunkBlocks = 64;

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// The least n in [low, high) for which `holds(n)`, or `high`. Once it holds, it holds from there
// on.
std::int64_t first_where(std::int64_t low, std::int64_t high, const auto& holds) {
  while (low < high) {
    const std::int64_t middle = low + (high - low) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Tensors laid end to end, each padded to whole blocks.
class Blocks {
 public:
  explicit Blocks(std::span<const TensorSpec> tensors) : tensors_(tensors) {
    for (const TensorSpec& tensor : tensors) {
      first_block_.push_back(first_block_.back() + blocks_for(count_of(tensor.shape)));
      first_value_.push_back(first_value_.back() + count_of(tensor.shape));
    }
  }

  std::int64_t size() const { return first_block_.back(); }

  // Where the tensors of the kinds up to `kind` end.
  std::int64_t end_of(Kind kind) const {
    return first_block_[std::ranges::upper_bound(tensors_, kind, {}, &TensorSpec::kind) -
                        tensors_.begin()];
  }

  std::int64_t values_before(std::int64_t block) const {
    const std::size_t tensor = tensor_at(block);
    return first_value_[tensor] + (block - first_block_[tensor]) * kBlockValues;
  }

  // Cuts [begin, end) into even chunks, none of which holds two kinds.
  void append_chunks(std::int64_t begin, std::int64_t end, std::vector<Chunk>& chunks) const {
    const std::int64_t largest =
        std::clamp(divide_up(end - begin, kChunksWanted), kMinChunkBlocks, kMaxChunkBlocks);
    while (begin < end) {
      const Kind kind = tensors_[tensor_at(begin)].kind;
      const std::int64_t left = std::min(end, end_of(kind)) - begin;
      const std::int64_t blocks = divide_up(left, divide_up(left, largest));
      chunks.push_back({chunks.size(), kind, begin, blocks, pieces(begin, begin + blocks)});
      begin += blocks;
    }
  }

 private:
  std::size_t tensor_at(std::int64_t block) const {
    return std::ranges::upper_bound(first_block_, block) - first_block_.begin() - 1;
  }

  std::vector<Piece> pieces(std::int64_t begin, std::int64_t end) const {
    std::vector<Piece> result;
    for (std::int64_t block = begin; block < end;) {
      const std::size_t tensor = tensor_at(block);
      const std::int64_t stop = std::min(end, first_block_[tensor + 1]);
      result.push_back({tensor, (block - first_block_[tensor]) * kBlockValues,
                        values_before(stop) - values_before(block),
                        (block - begin) * kBlockValues});
      block = stop;
    }
    return result;
  }

  std::span<const TensorSpec> tensors_;
  std::vector<std::int64_t> first_block_{0}, first_value_{0};
};

// Cuts blocks [0, end) into `parts` runs whose sizes, in values, differ by one block at most.
// Blocks are uneven because of padding, so dividing does not do it. This finds the largest size
// that all the parts can reach, then keeps each within one block above that.
std::vector<std::int64_t> even_cuts(const Blocks& blocks, std::int64_t end, int parts) {
  const auto first_cut_from = [&](std::int64_t values) {
    return first_where(0, end + 1, [&](auto cut) { return blocks.values_before(cut) >= values; });
  };
  const auto too_large = [&](std::int64_t size) {
    std::int64_t cut = 0;
    for (int i = 0; i < parts && cut <= end; ++i) {
      cut = first_cut_from(blocks.values_before(cut) + size);
    }
    return cut > end;
  };
  const std::int64_t least = first_where(0, blocks.values_before(end) + 1, too_large) - 1;

  // Put each cut as late as the upper bound allows, then pull it back to honour the lower one.
  std::vector<std::int64_t> cuts(parts + 1);
  for (int i = 1; i <= parts; ++i) {
    cuts[i] = first_cut_from(blocks.values_before(cuts[i - 1]) + least + kBlockValues + 1) - 1;
  }
  for (int i = parts - 1; i > 0; --i) {
    cuts[i] = std::min(cuts[i], first_cut_from(blocks.values_before(cuts[i + 1]) - least + 1) - 1);
  }
  return cuts;
}

}  // namespace

Layout::Layout(std::vector<TensorSpec> tensors, int fragments) : tensors_(std::move(tensors)) {
  validate(tensors_);
  std::ranges::sort(tensors_, canonically_before);

  const Blocks blocks(tensors_);
  const std::int64_t end = blocks.end_of(Kind::buffer);
  parameters_ = blocks.values_before(end);

  const std::vector<std::int64_t> cuts = even_cuts(blocks, end, fragments);
  first_chunk_.push_back(0);
  for (int i = 0; i < fragments; ++i) {
    blocks.append_chunks(cuts[i], cuts[i + 1], chunks_);
    first_chunk_.push_back(chunks_.size());
  }
  blocks.append_chunks(end, blocks.size(), chunks_);
}

std::span<const Chunk> Layout::fragment(int index) const {
  return chunks().subspan(first_chunk_[index], first_chunk_[index + 1] - first_chunk_[index]);
}

std::size_t Layout::stored_bytes(const Chunk& chunk) const {
  std::size_t bytes = 0;
  for (const Piece& piece : chunk.pieces) {
    bytes += piece.count * size_of(tensors_[piece.tensor].stored_as);
  }
  return bytes;
}

std::string Layout::describe(std::size_t chunk) const {
  const std::vector<Piece>& pieces = chunks_[chunk].pieces;
  std::string first = "`" + tensors_[pieces.front().tensor].label() + "`";
  if (pieces.size() == 1) return first;
  return "one of " + first + " to `" + tensors_[pieces.back().tensor].label() + "`";
}

std::vector<std::size_t> owned_by(std::span<const Chunk> chunks, int rank, int ranks) {
  std::vector<std::size_t> owned;
  if (chunks.empty()) return owned;
  const std::size_t first = (rank - chunks.front().owner(ranks) + ranks) % ranks;
  for (std::size_t i = first; i < chunks.size(); i += ranks) owned.push_back(chunks[i].index);
  return owned;
}

}  // namespace farsync
