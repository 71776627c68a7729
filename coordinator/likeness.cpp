#include "coordinator/likeness.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compression/kernels.h"

namespace farsync {

int Likeness::count() const {
  return static_cast<int>(std::ranges::count(offers, true, &Offer::counted));
}

double Likeness::variance() const {
  double sum = 0;
  for (const Offer& offer : offers) sum += offer.deviation;
  return count() < 2 ? 0 : sum / count();
}

double Likeness::mean_square() const {
  double sum = 0;
  for (const Offer& offer : offers) sum += offer.size;
  return count() < 2 ? 0 : sum / count();
}

double Likeness::from_anchor(std::size_t region) const {
  return std::sqrt(offers[region].size / static_cast<double>(values));
}

// Summed over every j, |xᵢ − xⱼ|² is n times (|xᵢ − mean|² + variance). So no pair is compared.
double Likeness::from_others(std::size_t region) const {
  const double n = count();
  return std::sqrt((offers[region].deviation + variance()) * n / (n - 1) /
                   static_cast<double>(values));
}

Likeness& Likeness::operator+=(const Likeness& other) {
  values += other.values;
  offers.resize(std::max(offers.size(), other.offers.size()));
  for (std::size_t i = 0; i < other.offers.size(); ++i) {
    offers[i].counted |= other.offers[i].counted;
    offers[i].size += other.offers[i].size;
    offers[i].deviation += other.offers[i].deviation;
  }
  return *this;
}

Likeness sample_likeness(Codec codec, const Chunk& chunk, std::span<const Payload> offers) {
  constexpr std::int64_t kBlocksSampled = 4;
  Likeness likeness;
  for (const Piece& piece : chunk.pieces) likeness.values += piece.count;
  for (const Payload& codes : offers) likeness.offers.push_back({.counted = !codes.empty()});
  const double count = likeness.count();

  const std::int64_t stride = (chunk.blocks + kBlocksSampled - 1) / kBlocksSampled;
  std::vector<std::array<float, kBlockValues>> deltas(offers.size());
  for (std::int64_t block = 0; block < chunk.blocks; block += stride) {
    std::array<double, kBlockValues> means{};
    for (std::size_t region = 0; region < offers.size(); ++region) {
      if (offers[region].empty()) continue;
      decode_block(codec, offers[region].bytes(), block, deltas[region]);
      for (std::size_t i = 0; i < means.size(); ++i) means[i] += deltas[region][i] / count;
    }
    const auto stands_for = static_cast<double>(std::min(stride, chunk.blocks - block));
    for (std::size_t region = 0; region < offers.size(); ++region) {
      if (offers[region].empty()) continue;
      for (std::size_t i = 0; i < means.size(); ++i) {
        const double delta = deltas[region][i];
        likeness.offers[region].size += stands_for * delta * delta;
        likeness.offers[region].deviation += stands_for * (delta - means[i]) * (delta - means[i]);
      }
    }
  }
  return likeness;
}

}  // namespace farsync
