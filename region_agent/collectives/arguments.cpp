#include "region_agent/collectives/arguments.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/error.h"
#include "core/run_file.h"

namespace farsync::collectives {
namespace {

struct Extent {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool written;
};

Extent extent_of(const Buffer& buffer, bool written) {
  const auto begin = reinterpret_cast<std::uintptr_t>(buffer.data);
  return {begin, begin + buffer.bytes(), written};
}

// Whether memory that one extent writes belongs to another as well.
bool conflict(std::vector<Extent> extents) {
  std::erase_if(extents, [](const Extent& extent) { return extent.begin == extent.end; });
  std::ranges::sort(extents, {}, &Extent::begin);
  std::uintptr_t used_until = 0;
  std::uintptr_t written_until = 0;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.written ? used_until : written_until)) return true;
    used_until = std::max(used_until, extent.end);
    if (extent.written) written_until = extent.end;
  }
  return false;
}

}  // namespace

void check_options(const Collectives::Options& options) {
  if (options.ranks > kMaxRegionRanks) {
    refuse("a region has {} ranks, and the limit is {}", options.ranks, kMaxRegionRanks);
  }
  check_rank(options.rank, options.ranks);
  if (!(options.deadline.count() > 0)) {
    refuse("the collectives' deadline is {} s, and must be above zero", options.deadline.count());
  }
  if (options.ranks > 1 && !options.meet) {
    refuse("a region of {} ranks needs a way for them to meet", options.ranks);
  }
}

void check_rank(int rank, int ranks) {
  if (rank < 0 || rank >= ranks) refuse("there is no rank {} in a region of {}", rank, ranks);
}

void check_buffer(const Buffer& buffer) {
  if (buffer.type > DType::boolean) {
    refuse("a buffer has the unknown type {}", static_cast<int>(buffer.type));
  }
  if (buffer.count < 0 || buffer.count > kMaxValues) {
    refuse("a buffer has {} values, and must have from 0 to {}", buffer.count, kMaxValues);
  }
  if (buffer.count > 0 && buffer.data == nullptr) {
    refuse("a buffer of {} values has a null address", buffer.count);
  }
}

void check_reduction(DType type, Reduction reduction) {
  if (reduction > Reduction::max) refuse("there is no reduction {}", static_cast<int>(reduction));
  if (type == DType::boolean && reduction <= Reduction::mean) {
    refuse("bool values have no sum or mean: max is true if any is, and min if all are");
  }
  if (type > DType::f64 && reduction == Reduction::mean) {
    refuse("{} values have no mean: take their sum, or use a floating-point type", name_of(type));
  }
}

void check_share(const Buffer& values, const Buffer& share, int rank, int ranks) {
  check_buffer(values);
  check_buffer(share);
  if (share.type != values.type) {
    refuse("the values are {} and the share is {}", name_of(values.type), name_of(share.type));
  }
  if (values.count % ranks != 0 || values.count / ranks != share.count) {
    refuse("{} values are not {} shares of {}, one for each rank", values.count, ranks,
           share.count);
  }
  if (share.data != values.slice(rank * share.count, share.count).data &&
      conflict({extent_of(values, true), extent_of(share, true)})) {
    refuse("the share overlaps the values, and is not rank {}'s own part of them", rank);
  }
}

void check_parcels(std::span<const Parcel> sends, std::span<const Parcel> receives, int rank,
                   int ranks) {
  std::vector<Extent> extents;
  const auto take_own = [&](std::span<const Parcel> parcels, bool written) {
    std::vector<Buffer> own;
    for (const Parcel& parcel : parcels) {
      check_rank(parcel.peer, ranks);
      check_buffer(parcel.buffer);
      if (parcel.peer == rank) own.push_back(parcel.buffer);
      if (parcel.peer != rank || !written) extents.push_back(extent_of(parcel.buffer, written));
    }
    return own;
  };
  const std::vector<Buffer> from = take_own(sends, false);
  const std::vector<Buffer> to = take_own(receives, true);

  if (from.size() != to.size()) {
    refuse("rank {} sends {} parcels to itself, and expects {}", rank, from.size(), to.size());
  }
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i].count != to[i].count || from[i].type != to[i].type) {
      refuse("rank {} sends {} {} values to itself, and expects {} {} values", rank, from[i].count,
             name_of(from[i].type), to[i].count, name_of(to[i].type));
    }
    if (to[i].data != from[i].data) extents.push_back(extent_of(to[i], true));
  }
  if (conflict(std::move(extents))) refuse("a parcel to receive overlaps another parcel in memory");
}

}  // namespace farsync::collectives
