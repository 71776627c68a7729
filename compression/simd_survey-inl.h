// What a rule may ask of a block (rules/rule.h), a vector at a time.
//
// Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(FARSYNC_SIMD_SURVEY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FARSYNC_SIMD_SURVEY_INL_H
#undef FARSYNC_SIMD_SURVEY_INL_H
#else
#define FARSYNC_SIMD_SURVEY_INL_H
#endif

#include <hwy/highway.h>

#include "compression/rules.h"
#include "compression/simd_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace farsync::HWY_NAMESPACE {

// A grade is a byte, so pricing a step takes a quarter of the vectors that the values do.
struct Grades {
  // Their order does not matter, so four vectors of values make one of bytes with no shuffle.
  Grades(const float* x, int base) {
    const hn::Repartition<std::uint16_t, decltype(kF32)> halves;
    const int lanes = static_cast<int>(Lanes(kF32));
    const auto of_two_vectors = [&](int i) HWY_ATTR {
      const auto tops = OddEven(BitCast(halves, load(kU32, x, i)),
                                BitCast(halves, hn::ShiftRight<16>(load(kU32, x, i + lanes))));
      const auto keys = hn::ShiftRight<5>(Add(tops, tops));
      return SaturatedSub(keys, Set(halves, base));
    };
#pragma GCC unroll 8
    for (int i = 0; i < kBlockValues; i += 4 * lanes) {
      store(Or(of_two_vectors(i), hn::ShiftLeft<8>(of_two_vectors(i + 2 * lanes))), grades, i / 2);
    }
  }

  int cost(const rules::Costs& costs, int cut) const {
    const hn::Repartition<std::uint64_t, decltype(kBytes)> wide;
    const auto table = LoadDup128(kBytes, reinterpret_cast<const std::uint8_t*>(&costs));
    const auto zero = Zero(kBytes);
    auto sums = Zero(wide);
#pragma GCC unroll 8
    for (int i = 0; i < kBlockValues; i += static_cast<int>(Lanes(kBytes))) {
      const auto above = SaturatedSub(load(kBytes, grades, i), Set(kBytes, cut));
      const auto bins = AverageRound(AverageRound(above, zero), zero);
      sums = Add(sums, SumsOf8(TableLookupBytes(table, bins)));
    }
    return static_cast<int>(GetLane(SumOfLanes(wide, sums)));
  }

  alignas(kLineBytes) std::uint8_t grades[kBlockValues];
};

struct Survey {
  Grades grades(int base) const { return {x, base}; }

  int count_above(std::uint32_t magnitude) const {
    const Ints bound = BitCast(kI32, splat(magnitude));
    std::size_t count = 0;
    for_vectors([&](int i) HWY_ATTR {
      count += CountTrue(kI32, Gt(BitCast(kI32, magnitudes_of(F32::read(x, i))), bound));
    });
    return static_cast<int>(count);
  }

  int count_equal(std::uint32_t magnitude, int among_first) const {
    std::size_t count = 0;
    for_vectors([&](int i) HWY_ATTR {
      const auto equal = Eq(magnitudes_of(F32::read(x, i)), splat(magnitude));
      count += CountTrue(kU32, And(equal, Lt(Iota(kU32, i), splat(among_first))));
    });
    return static_cast<int>(count);
  }

  const float* x;
};

// Not inlined, so that the other codecs' loops stay small.
HWY_NOINLINE inline rules::Cut cut_by_rule(Codec codec, const rules::Plan& plan, const float* x,
                                           std::uint32_t largest, std::int64_t block) {
  return rules::cut_for(codec, plan, Survey{x}, largest, block);
}

// The values from place i on, with zeros for those that are not kept.
HWY_INLINE Floats kept(const rules::Cut& cut, Floats values, int i) {
  const Ints tied = VecFromMask(kI32, Lt(Iota(kI32, i), Set(kI32, cut.ties)));
  const Bits magnitudes = Sub(magnitudes_of(values), BitCast(kU32, tied));
  return BitCast(kF32, if_above(magnitudes, cut.floor, BitCast(kU32, values), Zero(kU32)));
}

}  // namespace farsync::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
