#include "region_agent/census.h"

#include <fmt/ranges.h>

#include <map>

#include "core/error.h"
#include "proto/protobuf.h"

namespace farsync {
namespace {

Buffer buffer_of(std::span<std::int64_t> values) {
  return {values.data(), std::ssize(values), DType::i64};
}

void compare_with_rank_zero(std::span<const HeldTensor> tensors, Collectives& collectives,
                            int rank) {
  Model own;
  for (const HeldTensor& tensor : tensors) own.tensors.push_back(tensor.spec);
  std::string first = to_protobuf(Message{own});
  std::int64_t size = std::ssize(first);
  collectives.broadcast(buffer_of({&size, 1}), 0, Timing::blocking).wait();
  first.resize(size);
  collectives.broadcast({first.data(), size, DType::u8}, 0, Timing::blocking).wait();

  const Model expected = std::get<Model>(message_from_protobuf(first, {}));
  const std::string name = fmt::format("rank {}", rank);
  if (const auto difference = first_difference(own.tensors, name, expected.tensors, "rank 0")) {
    refuse("{}", *difference);
  }
}

Digest digest_of_slice(const HeldTensor& tensor, Workspace& workspace) {
  constexpr std::int64_t kValues = kMaxChunkBlocks * kBlockValues;
  const auto [owner, room] = workspace.pinned().take(kValues * size_of(tensor.memory.type));
  Digest digest = 0;
  for (std::int64_t at = 0; at < tensor.memory.count; at += kValues) {
    const Window window = tensor.window(at, std::min(kValues, tensor.memory.count - at));
    const Buffer packed{room.data(), window.count(), window.type()};
    window.read(packed);
    workspace.wait();
    digest += digest_bytes(packed, at);
  }
  return digest;
}

// What one rank holds of one tensor, as the numbers that travel.
struct Holding {
  DType type;
  Digest digest;  // Of a frozen slice.
  Slice slice;

  void append_to(std::vector<std::int64_t>& numbers) const {
    numbers.push_back(static_cast<std::int64_t>(type));
    numbers.push_back(static_cast<std::int64_t>(digest));
    numbers.insert(numbers.end(), slice.offset.begin(), slice.offset.end());
    numbers.insert(numbers.end(), slice.shape.begin(), slice.shape.end());
  }

  static std::size_t size(std::size_t dimensions) { return 2 + 2 * dimensions; }

  static Holding at(const std::int64_t* numbers, std::size_t dimensions) {
    const std::int64_t *offset = numbers + 2, *shape = offset + dimensions;
    return {static_cast<DType>(numbers[0]),
            static_cast<Digest>(numbers[1]),
            {{offset, shape}, {shape, shape + dimensions}}};
  }
};

std::vector<Holders> group(const TensorSpec& spec, std::span<const Holding> by_rank) {
  std::map<Slice, std::vector<int>> groups;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const Holding& holding = by_rank[rank];
    if (holding.type != by_rank[0].type) {
      refuse("`{}` is {} in rank {} and {} in rank 0", spec.label(), name_of(holding.type), rank,
             name_of(by_rank[0].type));
    }
    if (count_of(holding.slice.shape) == 0) continue;
    std::vector<int>& ranks = groups[holding.slice];
    ranks.push_back(rank);
    if (holding.digest != by_rank[ranks[0]].digest) {
      refuse("the frozen tensor `{}` has other values in rank {} than in rank {}", spec.label(),
             rank, ranks[0]);
    }
  }
  std::vector<Holders> holders;
  holders.reserve(groups.size());
  for (auto& [slice, ranks] : groups) holders.push_back({slice, std::move(ranks)});
  return holders;
}

void check_tiling(const TensorSpec& spec, std::span<const Holders> holders) {
  std::int64_t covered = 0;
  for (std::size_t i = 0; i < holders.size(); ++i) {
    const Slice& a = holders[i].slice;
    covered += count_of(a.shape);
    // They are sorted by offset, so the search ends with the first that starts below this one.
    for (std::size_t j = i + 1; j < holders.size(); ++j) {
      const Slice& b = holders[j].slice;
      if (b.offset[0] >= a.offset[0] + a.shape[0]) break;
      if (a.overlaps(b)) {
        refuse("the slices of `{}` overlap: rank {} holds {} at {}, and rank {} holds {} at {}",
               spec.label(), holders[i].ranks[0], a.shape, a.offset, holders[j].ranks[0], b.shape,
               b.offset);
      }
    }
  }
  if (covered != count_of(spec.shape)) {
    refuse("the region's slices of `{}` hold {} of its {} values", spec.label(), covered,
           count_of(spec.shape));
  }
}

}  // namespace

Sharding take_census(std::span<const HeldTensor> tensors, Workspace& workspace,
                     Collectives& collectives, int rank, int ranks) {
  compare_with_rank_zero(tensors, collectives, rank);

  std::vector<std::int64_t> own;
  for (const HeldTensor& tensor : tensors) {
    const bool compared = tensor.spec.kind == Kind::frozen && ranks > 1;
    const Digest digest = compared ? digest_of_slice(tensor, workspace) : 0;
    Holding{tensor.memory.type, digest, tensor.slice}.append_to(own);
  }
  std::vector<std::int64_t> all(own.size() * ranks);
  collectives.all_gather(buffer_of(own), buffer_of(all), Timing::blocking).wait();

  Sharding sharding;
  std::size_t position = 0;
  for (const HeldTensor& tensor : tensors) {
    const std::size_t dimensions = tensor.spec.shape.size();
    std::vector<Holding> by_rank;
    by_rank.reserve(ranks);
    for (int r = 0; r < ranks; ++r) {
      by_rank.push_back(Holding::at(&all[r * own.size() + position], dimensions));
    }
    position += Holding::size(dimensions);
    sharding.push_back(group(tensor.spec, by_rank));
    check_tiling(tensor.spec, sharding.back());
  }
  return sharding;
}

}  // namespace farsync
