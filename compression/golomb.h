// Lists of small numbers in Exp-Golomb codes, packed from each byte's lowest bit up.
//
// A list starts with its order k, in 4 bits. Then for each number n, where n + 2ᵏ has k + z + 1
// bits: z zeros, a one, and the other k + z bits of that sum. The reader knows how many there are.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "compression/codes.h"

namespace farsync::golomb {

inline constexpr int kOrderBits = 4;
inline constexpr int kNumberBits = 12;  // Of the largest.

// Zero, −1, 1, −2 and so on, in that order.
constexpr std::uint16_t folded(int number) { return number < 0 ? -2 * number - 1 : 2 * number; }
constexpr int unfolded(std::uint32_t number) {
  return static_cast<int>(number >> 1 ^ -(number & 1));
}

// Judged by up to a few hundred of them.
inline int best_order(std::span<const std::uint16_t> numbers) {
  int best = 0;
  for (int order = 0, least = INT32_MAX; order < kNumberBits; best = order++) {
    int bits = 0;
    for (std::size_t i = 0; i < numbers.size(); i += numbers.size() / 256 + 1) {
      bits += 2 * static_cast<int>(std::bit_width(numbers[i] + (1U << order))) - order;
    }
    if (bits >= least) break;
    least = bits;
  }
  return best;
}

// Appends a list to `out`, padded to whole bytes.
inline void write(std::span<const std::uint16_t> numbers, std::vector<std::byte>& out) {
  const std::size_t start = out.size();
  out.resize(start + numbers.size() * 4 + sizeof(std::uint64_t));
  std::byte* next = out.data() + start;
  const int order = best_order(numbers);
  std::uint64_t held = order;
  unsigned count = kOrderBits;
  store_at(next, 0, held);
  for (const std::uint16_t number : numbers) {
    const std::uint64_t sum = number + (1U << order);
    const unsigned low_bits = std::bit_width(sum) - 1, zeros = low_bits - order;
    held |= ((sum ^ 1U << low_bits) << 1 | 1) << (count + zeros);
    count += zeros + 1 + low_bits;
    store_at(next, 0, held);
    next += count / 8;
    held >>= count / 8 * 8;
    count %= 8;
  }
  out.resize(next - out.data() + (count + 7) / 8);
}

// Any bytes at all are safe to read. What is not a list shows afterwards, in `bytes_read`.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes)
      : bytes_(bytes), order_(peek() % (1 << kOrderBits)) {
    position_ = kOrderBits;
  }

  std::uint32_t next() {
    const std::uint64_t bits = peek();
    const unsigned zeros = std::countr_zero(bits | 1U << kNumberBits), low_bits = zeros + order_;
    position_ += zeros + 1 + low_bits;
    const std::uint32_t top = 1U << low_bits;
    return (top | (bits >> (zeros + 1) & (top - 1))) - (1U << order_);
  }

  // It may be more than there are.
  std::size_t bytes_read() const { return (position_ + 7) / 8; }

 private:
  std::uint64_t peek() const {
    const std::size_t at = position_ / 8;
    std::uint64_t bits = 0;
    if (at + sizeof bits <= bytes_.size()) [[likely]] {
      return load_at<std::uint64_t>(&bytes_[at], 0) >> position_ % 8;
    }
    if (at < bytes_.size()) std::memcpy(&bits, &bytes_[at], bytes_.size() - at);
    return bits >> position_ % 8;
  }

  std::span<const std::byte> bytes_;
  std::size_t position_ = 0;
  unsigned order_;
};

}  // namespace farsync::golomb
