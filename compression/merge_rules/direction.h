// The mean direction times the mean length, after Decoupled DiLoCo (arXiv 2604.21428). The plain
// mean of R deltas at right angles is √R times shorter than they are. This keeps their length.
#pragma once

#include <cmath>
#include <vector>

#include "compression/merge_rules.h"

namespace farsync::merge_rules {

template <class T>
double length_of(std::span<const T> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

// Directions that cancel this well leave only the noise of rounding, which has no direction.
inline constexpr double kCancelled = 1e-6;

inline void direction(std::span<const Offer> offers, std::span<float> delta) {
  std::vector<double> mean_direction(delta.size());
  double mean_length = 0;
  for (const Offer& offer : offers) {
    const double length = length_of(offer.values);
    if (length == 0) continue;
    mean_length += offer.share * length;
    const double weight = offer.share / length;
    for (std::size_t i = 0; i < delta.size(); ++i) mean_direction[i] += weight * offer.values[i];
  }
  const double agreement = length_of<double>(mean_direction);
  if (agreement < kCancelled) return;
  const double stretch = mean_length / agreement;
  for (std::size_t i = 0; i < delta.size(); ++i) {
    delta[i] = static_cast<float>(stretch * mean_direction[i]);
  }
}

}  // namespace farsync::merge_rules
