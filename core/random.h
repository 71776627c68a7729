// Seeded randomness that is the same under every compiler, which the standard library's
// distributions are not.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace farsync {

// The SplitMix64 finaliser (Steele, Lea and Flood): a bijection in which every bit affects all.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

class Random {
 public:
  explicit constexpr Random(std::uint64_t seed) : state_(seed) {}

  constexpr std::uint64_t bits() { return scramble(state_ += 0x9e3779b97f4a7c15); }

  // In [0, bound). The bias is below bound / 2^64.
  constexpr std::uint64_t below(std::uint64_t bound) { return bits() % bound; }

  // In [0, 1).
  constexpr double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  double gaussian() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::uint64_t state_;
};

}  // namespace farsync
