// arithmetic.h for a vector of values at a time: loads, stores and rounding in each floating-point
// type. Highway's own conversions round differently on different processors, so these use integers.
//
// Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(FARSYNC_SIMD_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FARSYNC_SIMD_VALUES_INL_H
#undef FARSYNC_SIMD_VALUES_INL_H
#else
#define FARSYNC_SIMD_VALUES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "compression/arithmetic.h"
#include "core/layout.h"
#include "core/tensor.h"

HWY_BEFORE_NAMESPACE();
namespace farsync::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using namespace arithmetic;

// At most a cache line, so that the number of lanes divides every part of a block.
inline constexpr hn::CappedTag<float, 16> kF32;
inline constexpr hn::RebindToUnsigned<decltype(kF32)> kU32;
inline constexpr hn::RebindToSigned<decltype(kF32)> kI32;
inline constexpr hn::Rebind<std::uint16_t, decltype(kF32)> kU16;
inline constexpr hn::Rebind<std::int8_t, decltype(kF32)> kI8;
inline constexpr hn::Rebind<std::uint8_t, decltype(kF32)> kU8;
inline constexpr hn::Repartition<std::uint8_t, decltype(kF32)> kBytes;  // A whole vector of them.

using Floats = hn::Vec<decltype(kF32)>;
using Bits = hn::Vec<decltype(kU32)>;
using Ints = hn::Vec<decltype(kI32)>;

inline constexpr int kLineBytes = 64;

// Calls `action` with the index of each vector's first value.
template <int kValues = kBlockValues, class Action>
HWY_INLINE void for_vectors(const Action& action) {
  const int lanes = static_cast<int>(Lanes(kF32));
#pragma GCC unroll 4
  for (int i = 0; i < kValues; i += lanes) action(i);
}

// These go through bytes, since an array may start at any address.
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const void* array, int index) {
  const auto* bytes = static_cast<const std::uint8_t*>(array) + index * sizeof(hn::TFromD<D>);
  return BitCast(d, LoadU(hn::Repartition<std::uint8_t, D>(), bytes));
}

template <class V>
HWY_INLINE void store(V vector, void* array, int index) {
  const hn::Repartition<std::uint8_t, hn::DFromV<V>> d;
  StoreU(BitCast(d, vector), d, static_cast<std::uint8_t*>(array) + index * sizeof(hn::TFromV<V>));
}

HWY_INLINE Bits splat(std::uint32_t bits) { return Set(kU32, bits); }
HWY_INLINE Floats times(float factor, Floats values) { return Mul(Set(kF32, factor), values); }
HWY_INLINE Bits magnitudes_of(Floats values) { return BitCast(kU32, Abs(values)); }

// Magnitudes fit in signed integers, which every instruction set compares at once.
HWY_INLINE Bits if_above(Bits magnitudes, std::uint32_t limit, Bits yes, Bits no) {
  const auto above = Gt(BitCast(kI32, magnitudes), BitCast(kI32, splat(limit)));
  return IfThenElse(RebindMask(kU32, above), yes, no);
}

HWY_INLINE Bits with_one_nan(Floats values) {
  return if_above(magnitudes_of(values), kInfinity, splat(kNan), BitCast(kU32, values));
}

HWY_INLINE Floats flushed_lanes(Floats values) {
  return BitCast(
      kF32, if_above(magnitudes_of(values), kLargestDenormal, BitCast(kU32, values), Zero(kU32)));
}

template <int kBits>
HWY_INLINE Bits round_off_lanes(Bits bits) {
  const Bits odd = And(hn::ShiftRight<kBits>(bits), splat(1));
  return hn::ShiftRight<kBits>(Add(Add(bits, splat((1U << (kBits - 1)) - 1)), odd));
}

struct F32 {
  static constexpr int kBytes = 4;

  static HWY_INLINE Floats read(const void* array, int i) { return load(kF32, array, i); }
  static HWY_INLINE void write(Floats values, void* array, int i) { store(values, array, i); }
  static HWY_INLINE Floats rounded(Floats values) { return values; }
};

// A type of 16 bits, given its conversions to and from the low half of each lane.
template <Bits (*kNarrow)(Floats), Floats (*kWiden)(Bits)>
struct Half {
  static constexpr int kBytes = 2;

  static HWY_INLINE Floats read(const void* array, int i) {
    return kWiden(PromoteTo(kU32, load(kU16, array, i)));
  }
  static HWY_INLINE void write(Floats values, void* array, int i) {
    store(DemoteTo(kU16, BitCast(kI32, kNarrow(values))), array, i);
  }
  static HWY_INLINE Floats rounded(Floats values) { return kWiden(kNarrow(values)); }
};

HWY_INLINE Bits narrow_bf16(Floats values) { return round_off_lanes<16>(with_one_nan(values)); }
HWY_INLINE Floats widen_bf16(Bits bits) { return BitCast(kF32, hn::ShiftLeft<16>(bits)); }

HWY_INLINE Bits narrow_f16(Floats values) {
  const Bits magnitudes = magnitudes_of(values);
  const Bits signs = hn::ShiftRight<16>(Xor(BitCast(kU32, values), magnitudes));
  const Bits normal =
      Min(round_off_lanes<13>(Sub(magnitudes, splat(kF16Rebias))), splat(kF16Infinity));
  const Bits denormal = Sub(BitCast(kU32, Add(Abs(values), Set(kF32, 0.5F))), splat(bits_of(0.5F)));
  const Bits number = Or(signs, if_above(magnitudes, bits_of(0x1p-14F), normal, denormal));
  return if_above(magnitudes, kInfinity, splat(kF16Nan), number);
}

HWY_INLINE Floats widen_f16(Bits bits) {
  const Bits magnitudes = And(bits, splat(0x7fff));
  const Bits shifted = hn::ShiftLeft<13>(magnitudes);
  const Floats denormal = times(0x1p-24F, ConvertTo(kF32, BitCast(kI32, magnitudes)));
  const Bits finite = if_above(magnitudes, kF16LeastNormal, Add(shifted, splat(kF16Rebias)),
                               BitCast(kU32, denormal));
  const Bits any = if_above(magnitudes, kF16Infinity - 1, Or(shifted, splat(kInfinity)), finite);
  return BitCast(kF32, Or(any, hn::ShiftLeft<16>(Xor(bits, magnitudes))));
}

using Bf16 = Half<narrow_bf16, widen_bf16>;
using F16 = Half<narrow_f16, widen_f16>;

// Calls `action` with an object of the struct above that stands for `type`.
template <class Action>
HWY_INLINE auto with_type(DType type, const Action& action) {
  switch (type) {
    case DType::bf16: return action(Bf16());
    case DType::f16: return action(F16());
    default: return action(F32());
  }
}

}  // namespace farsync::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
