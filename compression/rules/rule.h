// What a rule is: the one file that makes a codec out of int8's codes (docs/codecs.md).
//
// A rule is a struct with two static functions:
//
//   Plan plan(const Rate&)    runs on the host, once for a chunk
//   Cut cut(const Plan&, const Survey&, std::uint32_t largest, int block)
//
// `cut` chooses the step of one block, and which of its values are rounded to it. It is given the
// block's largest magnitude, which is finite and not tiny, and its number in the chunk. It learns
// the rest from the survey, which the reference, Highway and CUDA each supply:
//
//   count_above(magnitude)            how many values have a larger one
//   count_equal(magnitude, n)         how many of the first n have just this one
//   grades(base).cost(costs, cut)     Σ costs.of(key − base − cut), where no key − base is over 60
//
// The answers are integers, so a rule gives the same bits on all three. It must not divide floats,
// and no value that it keeps may be more than 127 steps.
#pragma once

#include <cstdint>

#include "compression/arithmetic.h"
#include "core/layout.h"
#include "core/settings.h"

// A rule becomes part of its caller, and so is compiled for that caller's processor.
#ifdef __CUDACC__
#define FARSYNC_RULE __device__ __forceinline__
#else
#define FARSYNC_RULE [[gnu::always_inline]] inline
#endif

namespace farsync::rules {

// A magnitude's key is its exponent and top 3 bits of mantissa: a logarithm, in eighths of an
// octave. Steps are whole keys, since a finer scale would take more bits than it saves.
inline constexpr int kOctave = 8;
inline constexpr int kScalesInKey = 32;

constexpr int key_of(std::uint32_t magnitude) { return static_cast<int>(magnitude >> 20); }
constexpr std::uint32_t magnitude_at(int key) { return static_cast<std::uint32_t>(key) << 20; }
constexpr arithmetic::Scale scale_at(int key) { return key * kScalesInKey; }

// A byte for each of 16 bins. Bin 0 has the grades up to 0, and each other the next four.
struct alignas(16) Costs {
  static constexpr int kBins = 16;
  static constexpr int kTopGrade = 60;

  std::uint64_t low, high;  // Not an array, which a GPU could not index in registers.

  constexpr int of(int grade) const {
    const int bin = grade > 0 ? (grade + 3) / 4 : 0;
    return static_cast<int>((bin < 8 ? low : high) >> (bin % 8 * 8) & 0xff);
  }
};

struct Plan {
  int amount;  // The rule says of what.
  Costs costs;
};

// The values with a magnitude above `floor` are kept, and those at it among the first `ties`.
struct Cut {
  arithmetic::Scale scale;
  std::uint32_t floor = 0;
  int ties = 0;

  constexpr bool keeps(float value, int place) const {
    return arithmetic::magnitude_of(value) + (place < ties ? 1 : 0) > floor;
  }
};

}  // namespace farsync::rules
