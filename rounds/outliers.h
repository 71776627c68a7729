// Which deltas are too large to be training. A delta's size is its largest value.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace farsync::coordinator {

// No sum of deltas below this, however often repeated and with whatever momentum, can round up to
// infinity in fp32. So refusing larger ones keeps the anchor finite without ever undoing a merge.
inline constexpr float kLargestDelta = 0x1p64F;

// A linear warm-up makes a delta up to 15 times the one before, and every region's alike.
inline constexpr float kOutlierFactor = 50;

// How many times `sizes[which]` is both the others' median and the usual size, or zero if there is
// nothing to compare it with. A healthy region is large beside one that has only just joined, and
// large beside the past when the learning rate jumps, but it is not both.
inline float excess_of(std::span<const float> sizes, std::size_t which, float usual) {
  if (sizes.size() < 2 || sizes[which] <= kOutlierFactor * usual) return 0;
  std::vector<float> others(sizes.begin(), sizes.end());
  others.erase(others.begin() + static_cast<std::ptrdiff_t>(which));
  const auto median = others.begin() + (std::ssize(others) - 1) / 2;
  std::nth_element(others.begin(), median, others.end());
  const float reference = std::max(*median, usual);
  return reference > 0 ? sizes[which] / reference : 0;
}

// The usual size follows larger deltas at once, and smaller ones by a tenth in each interval.
inline float next_usual(float usual, float largest_counted, int fragments) {
  if (largest_counted == 0) return usual;
  return std::max(largest_counted, usual * (1 - 0.1F / static_cast<float>(fragments)));
}

}  // namespace farsync::coordinator
