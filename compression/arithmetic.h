// What happens to one value or one block: the rules that every implementation of the kernels
// shares, and so a part of the format.
//
// All of it is constexpr, so that device code can call it, and built from integer operations and
// single IEEE 754 operations, which every processor rounds alike.
#pragma once

#include <bit>
#include <cstdint>

#include "core/random.h"

namespace farsync::arithmetic {

inline constexpr std::uint32_t kSignBit = 0x8000'0000;
inline constexpr std::uint32_t kInfinity = 0x7f80'0000;
inline constexpr std::uint32_t kNan = 0x7fc0'0000;

constexpr std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
constexpr float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

// As integers, magnitudes are in order, with infinity above the finite ones and NaN above that.
constexpr std::uint32_t magnitude_of(float value) { return bits_of(value) & ~kSignBit; }

// Processors differ in which NaN an operation gives, so codes hold only one.
constexpr std::uint32_t to_fp32(float value) {
  return magnitude_of(value) > kInfinity ? kNan : bits_of(value);
}

// Drops the low bits, rounding to nearest and ties to even.
template <int kBits>
constexpr std::uint32_t round_off(std::uint32_t bits) {
  return (bits + ((1U << (kBits - 1)) - 1) + ((bits >> kBits) & 1)) >> kBits;
}

constexpr std::uint16_t to_bf16(float value) { return round_off<16>(to_fp32(value)); }
constexpr float from_bf16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

inline constexpr std::uint32_t kF16Infinity = 0x7c00;
inline constexpr std::uint32_t kF16Nan = 0x7e00;
inline constexpr std::uint32_t kF16LeastNormal = 0x0400;
inline constexpr std::uint32_t kF16Rebias = (127 - 15) << 23;

constexpr std::uint16_t to_f16(float value) {
  const std::uint32_t magnitude = magnitude_of(value);
  const std::uint32_t sign = (bits_of(value) & kSignBit) >> 16;
  if (magnitude > kInfinity) return kF16Nan;
  if (magnitude >= bits_of(0x1p16F)) return sign | kF16Infinity;
  if (magnitude >= bits_of(0x1p-14F)) return sign | round_off<13>(magnitude - kF16Rebias);
  // Floats above a half are as far apart as f16's denormals, so the sum does the rounding.
  return sign | (bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F));
}

constexpr float from_f16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  if (magnitude >= kF16Infinity) return float_of(sign | kInfinity | magnitude << 13);
  if (magnitude >= kF16LeastNormal) return float_of(sign | ((magnitude << 13) + kF16Rebias));
  return float_of(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
}

// The integer codecs round a block's values to multiples of a step, from −levels to +levels. Its
// scale is the step's 8 bits of exponent and top 8 bits of mantissa.
using Scale = std::uint16_t;
inline constexpr Scale kLeastScale = 0x0100;
inline constexpr Scale kNonFiniteScale = 0xff00;

constexpr float step_of(Scale scale) { return float_of(std::uint32_t{scale} << 15); }

// Cutting the step short keeps levels·step from overflowing. It takes off less than 1 part in 256,
// so even with 127 levels the largest magnitude still rounds to the last one, and none beyond it.
// A denormal step may have no finite reciprocal: such a block counts as zeros.
constexpr Scale scale_for(std::uint32_t largest_magnitude, int levels) {
  if (largest_magnitude >= kInfinity) return kNonFiniteScale;
  const Scale scale = bits_of(float_of(largest_magnitude) / static_cast<float>(levels)) >> 15;
  return scale < kLeastScale ? 0 : scale;
}

// Under the other two scales, every level of the block is written as zero.
constexpr bool has_levels(Scale scale) { return scale != 0 && scale != kNonFiniteScale; }

// Floats around this one are the integers, so adding it rounds, and leaves the result in the low
// bits, in two's complement.
inline constexpr float kRounder = 0x1.8p23F;

constexpr std::uint8_t to_level(float value, float inverse_step) {
  return bits_of(value * inverse_step + kRounder);
}

// No encoder writes the most negative integer. It reads as its neighbour, so that the scales alone
// bound any bytes. The product has at most 16 significant bits, so it is exact.
constexpr float from_level(int level, int levels, float step) {
  return static_cast<float>(level < -levels ? -levels : level) * step;
}

// The largest magnitude that a block with this scale can decode to.
constexpr std::uint32_t bound_of(Scale scale, int levels) {
  return magnitude_of(from_level(levels, levels, step_of(scale)));
}

// Momentum that only decays would stay at the least denormal for ever, which rounds back to itself,
// and some processors multiply denormals very slowly.
inline constexpr std::uint32_t kLargestDenormal = 0x007f'ffff;
constexpr float flushed(float value) { return magnitude_of(value) > kLargestDenormal ? value : 0; }

// A block's hash starts from Σ bits·key over its values, in 64 bits. The keys are distinct and
// odd, so no change of one value, swap of two, or flip of two signs leaves that sum as it was.
constexpr std::uint32_t value_key(int index_in_block) {
  return Random(index_in_block).bits() >> 32 | 1;
}

constexpr std::uint64_t block_hash(std::uint64_t keyed_sum, std::int64_t block_in_layout) {
  return scramble(keyed_sum + Random(block_in_layout).bits());
}

}  // namespace farsync::arithmetic
