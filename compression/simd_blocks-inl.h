// The steps that the passes take on one block: encoding, decoding and hashing. A block is 1 KiB, so
// from one step to the next it stays in the nearest cache.
//
// Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(FARSYNC_SIMD_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FARSYNC_SIMD_BLOCKS_INL_H
#undef FARSYNC_SIMD_BLOCKS_INL_H
#else
#define FARSYNC_SIMD_BLOCKS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "compression/codes.h"
#include "compression/simd_survey-inl.h"
#include "compression/simd_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace farsync::HWY_NAMESPACE {

// Asks for value i of a block that is soon to come, so that memory works while this one is in hand.
// A prefetch is only a hint: past the array's end it reads nothing and cannot fault.
template <int kValueBytes = sizeof(float)>
HWY_INLINE void fetch_ahead(const void* block, int i) {
  constexpr int kBlocksAhead = 2;
  hwy::Prefetch(static_cast<const std::byte*>(block) +
                (kBlocksAhead * kBlockValues + i) * kValueBytes);
}

template <class Type>
HWY_INLINE Bits largest_by_lane(const void* values) {
  Bits largest = Zero(kU32);
  for_vectors([&](int i)
                  HWY_ATTR { largest = Max(largest, magnitudes_of(Type::read(values, i))); });
  return largest;
}

HWY_INLINE std::uint32_t largest_lane(Bits bits) { return GetLane(MaxOfLanes(kU32, bits)); }

// `largest` is what `largest_by_lane` gives for x. Encoding needs nothing from memory, so it is the
// time to fetch what follows `anchor`, the block that x belongs to.
HWY_INLINE void encode(const float* x, Bits largest, Codes<std::byte> codes, std::int64_t block,
                       const rules::Plan& plan, const float* anchor) {
  std::byte* const out = codes.values(block);
  float inverse_step = 0;
  rules::Cut cut{};
  if (codes.levels() > 0) {
    cut = has_rule(codes.codec())
              ? cut_by_rule(codes.codec(), plan, x, largest_lane(largest), block)
              : rules::Cut{scale_for(largest_lane(largest), codes.levels())};
    codes.set_scale(block, cut.scale);
    if (!has_levels(cut.scale)) {
      std::memset(out, 0, format_of(codes.codec()).value_bytes());
      return;
    }
    inverse_step = 1 / step_of(cut.scale);
  }
  const auto values = [=](int i) HWY_ATTR {
    fetch_ahead(anchor, i);
    return F32::read(x, i);
  };
  const auto levels = [=](Floats floats) HWY_ATTR {
    return BitCast(kU32, Add(times(inverse_step, floats), Set(kF32, kRounder)));
  };
  switch (codes.codec()) {
    case Codec::fp32:
      return for_vectors([=](int i) HWY_ATTR { store(with_one_nan(values(i)), out, i); });
    case Codec::bf16: return for_vectors([=](int i) HWY_ATTR { Bf16::write(values(i), out, i); });
    default:
      if (cut.floor > 0) {
        return for_vectors([=](int i) HWY_ATTR {
          store(TruncateTo(kU8, levels(kept(cut, values(i), i))), out, i);
        });
      }
      return for_vectors([=](int i)
                             HWY_ATTR { store(TruncateTo(kU8, levels(values(i))), out, i); });
    case Codec::int4:
      return for_vectors<kHalfBlock>([=](int i) HWY_ATTR {
        const Bits low = And(levels(values(i)), splat(0xf));
        const Bits high = hn::ShiftLeft<4>(levels(values(i + kHalfBlock)));
        store(TruncateTo(kU8, Or(low, high)), out, i);
      });
  }
}

// Calls `use(i, values)` once for each vector of a block, in no particular order.
template <class Byte, class Use>
HWY_INLINE void decode(Codes<Byte> codes, std::int64_t block, const Use& use) {
  const std::byte* const in = codes.values(block);
  const float step = codes.levels() > 0 ? step_of(codes.scale(block)) : 0;
  const int lowest = -codes.levels();
  const auto bytes = [=](int i) HWY_ATTR { return PromoteTo(kI32, load(kI8, in, i)); };
  const auto values = [=](Ints levels) HWY_ATTR {
    return times(step, ConvertTo(kF32, Max(levels, Set(kI32, lowest))));
  };
  switch (codes.codec()) {
    case Codec::fp32: return for_vectors([&](int i) HWY_ATTR { use(i, F32::read(in, i)); });
    case Codec::bf16: return for_vectors([&](int i) HWY_ATTR { use(i, Bf16::read(in, i)); });
    default: return for_vectors([&](int i) HWY_ATTR { use(i, values(bytes(i))); });
    case Codec::int4:
      return for_vectors<kHalfBlock>([&](int i) HWY_ATTR {
        const Ints pairs = bytes(i);
        use(i, values(hn::ShiftRight<28>(hn::ShiftLeft<28>(pairs))));
        use(i + kHalfBlock, values(hn::ShiftRight<4>(pairs)));
      });
  }
}

// The largest magnitude among a block's levels of 8 bits.
HWY_INLINE int largest_level(Codes<const std::byte> codes, std::int64_t block) {
  const hn::RebindToSigned<decltype(kBytes)> levels;
  auto largest = Zero(kBytes);
  for (int i = 0; i < kBlockValues; i += static_cast<int>(Lanes(kBytes))) {
    largest = Max(largest, BitCast(kBytes, Abs(load(levels, codes.values(block), i))));
  }
  largest = Max(largest, BitCast(kBytes, hn::ShiftLeft<16>(BitCast(kU32, largest))));
  largest = Max(largest, BitCast(kBytes, hn::ShiftLeft<8>(BitCast(kU32, largest))));
  return std::min(static_cast<int>(largest_lane(BitCast(kU32, largest)) >> 24), codes.levels());
}

alignas(kLineBytes) inline constexpr auto kValueKeys = [] {
  std::array<std::uint32_t, kBlockValues> keys{};
  for (int i = 0; i < kBlockValues; ++i) keys[i] = value_key(i);
  return keys;
}();

HWY_INLINE Digest hash(const float* anchor, std::int64_t block_in_layout) {
  const hn::RepartitionToWide<decltype(kU32)> wide;
  const auto odd_lanes = [=](Bits bits) HWY_ATTR {
    return BitCast(kU32, hn::ShiftRight<32>(BitCast(wide, bits)));
  };
  auto sums = Zero(wide);
  for_vectors([&](int i) HWY_ATTR {
    const Bits bits = load(kU32, anchor, i);
    const Bits keys = load(kU32, kValueKeys.data(), i);
    sums = Add(sums, Add(MulEven(bits, keys), MulEven(odd_lanes(bits), odd_lanes(keys))));
  });
  return block_hash(GetLane(SumOfLanes(wide, sums)), block_in_layout);
}

}  // namespace farsync::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
