// One block of 256 values in a warp's registers: loading and storing it, as weights and as codes.
//
// A lane holds eight values: four neighbours from each half of the block. So a warp's access to
// fp32 is 16 bytes a lane with no gaps, and a lane has both halves of each of its bytes of int4.
// Every loop over them is unrolled, since an array with a run-time index cannot stay in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "compression/arithmetic.h"
#include "compression/codes.h"
#include "device/cuda/launch.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is a name to declare.
#define FARSYNC_EACH(i, count) FARSYNC_UNROLL for (int i = 0; i < (count); ++i)

namespace farsync::cuda {

inline constexpr int kLaneValues = kBlockValues / kLanes;

// Where in the block a lane's value i is.
constexpr int place_of(int lane, int i) { return i / 4 * kHalfBlock + 4 * lane + i % 4; }

// Four neighbouring numbers of so many bits, which one instruction loads.
template <int kBits>
struct alignas(kBits / 2) Quad {
  std::uint32_t words[kBits / 8];

  constexpr std::uint32_t get(int i) const {
    return words[i * kBits / 32] >> (i * kBits % 32) & (0xffff'ffff >> (32 - kBits));
  }
  constexpr void put(int i, std::uint32_t bits) {  // Over zeros.
    words[i * kBits / 32] |= bits << (i * kBits % 32);
  }
};

// A lane's part of a block, as it lies in memory. A loaded register holds up nothing until it is
// first used, so a pass loads all its inputs in this form before it unpacks any.
template <int kBits>
struct Raw {
  using Number = std::conditional_t<kBits == 32, std::uint32_t, std::uint16_t>;  // Of weights.

  Quad<kBits> halves[2];

  constexpr std::uint32_t get(int i) const { return halves[i / 4].get(i % 4); }
  constexpr void put(int i, std::uint32_t bits) { halves[i / 4].put(i % 4, bits); }

  template <class Warp>
  FARSYNC_DEVICE static Raw load(const Warp& warp, const void* block) {
    const auto* quads = static_cast<const Quad<kBits>*>(block) + warp.lane();
    return {{warp.load(quads), warp.load(quads + kLanes)}};
  }

  template <class Warp>
  FARSYNC_DEVICE void store(const Warp& warp, void* block) const {
    auto* quads = static_cast<Quad<kBits>*>(block) + warp.lane();
    warp.store(quads, halves[0]);
    warp.store(quads + kLanes, halves[1]);
  }

  // The same for a block that may be unaligned, or end after `count` values. The rest read as zero.
  template <class Warp>
  FARSYNC_DEVICE static Raw load(const Warp& warp, const void* block, int count) {
    if (is_whole(block, count)) return load(warp, block);
    Raw raw{};
    FARSYNC_EACH(i, kLaneValues) {
      const int place = place_of(warp.lane(), i);
      if (place < count) raw.put(i, warp.load(static_cast<const Number*>(block) + place));
    }
    return raw;
  }

  template <class Warp>
  FARSYNC_DEVICE void store(const Warp& warp, void* block, int count) const {
    if (is_whole(block, count)) return store(warp, block);
    FARSYNC_EACH(i, kLaneValues) {
      const int place = place_of(warp.lane(), i);
      if (place < count) warp.store(static_cast<Number*>(block) + place, Number(get(i)));
    }
  }

  FARSYNC_DEVICE static bool is_whole(const void* block, int count) {
    return count == kBlockValues &&
           reinterpret_cast<std::uintptr_t>(block) % alignof(Quad<kBits>) == 0;
  }
};

struct Values {
  float at[kLaneValues];
};

// ---- The types of weights

template <DType kType>
struct Format {
  using Bits = Raw<kType == DType::f32 ? 32 : 16>;

  FARSYNC_DEVICE static Values widen(const Bits& raw) {
    Values values;
    FARSYNC_EACH(i, kLaneValues) {
      if constexpr (kType == DType::f32) values.at[i] = arithmetic::float_of(raw.get(i));
      if constexpr (kType == DType::bf16) values.at[i] = arithmetic::from_bf16(raw.get(i));
      if constexpr (kType == DType::f16) values.at[i] = arithmetic::from_f16(raw.get(i));
    }
    return values;
  }

  FARSYNC_DEVICE static Bits narrow(const Values& values) {
    Bits raw{};
    FARSYNC_EACH(i, kLaneValues) {
      if constexpr (kType == DType::f32) raw.put(i, arithmetic::bits_of(values.at[i]));
      if constexpr (kType == DType::bf16) raw.put(i, arithmetic::to_bf16(values.at[i]));
      if constexpr (kType == DType::f16) raw.put(i, arithmetic::to_f16(values.at[i]));
    }
    return raw;
  }
};

using Fp32 = Format<DType::f32>;

// All of a warp's lanes take the same branch.
template <class Use>
FARSYNC_DEVICE auto with_format(DType type, const Use& use) {
  if (type == DType::f32) return use(Fp32{});
  if (type == DType::bf16) return use(Format<DType::bf16>{});
  return use(Format<DType::f16>{});
}

// One block of a piece of weights.
struct WeightBlock {
  void* piece;
  DType type;
  int first;  // In the piece.
  int count;  // Less than a block at the piece's end.

  template <class Bits>
  FARSYNC_DEVICE void* data() const {
    return static_cast<Bits::Number*>(piece) + first;
  }

  template <class Warp>
  FARSYNC_DEVICE Values read(const Warp& warp) const {
    return with_format(type, [&](auto format) {
      using Bits = decltype(format)::Bits;
      return format.widen(Bits::load(warp, data<Bits>(), count));
    });
  }

  template <class Warp>
  FARSYNC_DEVICE void write(const Warp& warp, const Values& values) const {
    with_format(type, [&](auto format) {
      format.narrow(values).store(warp, data<typename decltype(format)::Bits>(), count);
    });
  }

  FARSYNC_DEVICE Values rounded(const Values& values) const {
    return with_format(type, [&](auto format) { return format.widen(format.narrow(values)); });
  }
};

// ---- Codes

// Where the codes of a piece's first block are.
struct CodesAt {
  std::byte* values;
  arithmetic::Scale* scales;
};

struct Scaling {
  arithmetic::Scale scale;
  float inverse_step;
};

// The only divisions. A GPU rounds one correctly by way of fused multiply-adds, and with them all
// in a function of their own, a test can see that the kernels have no others.
FARSYNC_DEVICE_CALL Scaling scaling_for(std::uint32_t largest_magnitude, int levels) {
  const arithmetic::Scale scale = arithmetic::scale_for(largest_magnitude, levels);
  return {scale, arithmetic::has_levels(scale) ? 1 / arithmetic::step_of(scale) : 0};
}

FARSYNC_DEVICE_CALL Scaling scaling_for(arithmetic::Scale scale) {
  return {scale, arithmetic::has_levels(scale) ? 1 / arithmetic::step_of(scale) : 0};
}

template <class Warp>
FARSYNC_DEVICE std::uint32_t largest_in(const Warp& warp, const Values& x) {
  std::uint32_t largest = 0;
  FARSYNC_UNROLL for (const float value : x.at) {
    if (arithmetic::magnitude_of(value) > largest) largest = arithmetic::magnitude_of(value);
  }
  return warp.max(largest);
}

// A lane's part of one block's codes.
template <Codec kCodec>
struct Coded {
  static constexpr int kBits = format_of(kCodec).value_bits;
  static constexpr int kLevels = format_of(kCodec).levels;
  static constexpr std::int64_t kValueBytes = format_of(kCodec).value_bytes();

  std::conditional_t < kCodec == Codec::int4, Quad<8>, Raw<kBits<8 ? 8 : kBits>> raw;
  arithmetic::Scale scale;

  template <class Warp>
  FARSYNC_DEVICE static Coded encode(const Warp& warp, const Values& x) {
    using namespace arithmetic;
    if constexpr (kLevels == 0) {
      Coded coded{};
      FARSYNC_EACH(i, kLaneValues) {
        coded.raw.put(i, kCodec == Codec::fp32 ? to_fp32(x.at[i]) : to_bf16(x.at[i]));
      }
      return coded;
    } else {
      return rounded(x, scaling_for(largest_in(warp, x), kLevels));
    }
  }

  FARSYNC_DEVICE static Coded rounded(const Values& x, const Scaling& scaling) {
    Coded coded{.scale = scaling.scale};
    if (!arithmetic::has_levels(scaling.scale)) return coded;
    FARSYNC_EACH(i, kLaneValues) {
      const std::uint32_t level = arithmetic::to_level(x.at[i], scaling.inverse_step);
      if constexpr (kCodec == Codec::int8) coded.raw.put(i, level);
      if constexpr (kCodec == Codec::int4) coded.raw.put(i % 4, (level & 0xf) << (i / 4 * 4));
    }
    return coded;
  }

  FARSYNC_DEVICE Values decode() const {
    using namespace arithmetic;
    if constexpr (kLevels == 0) {
      return Format < kCodec == Codec::fp32 ? DType::f32 : DType::bf16 > ::widen(raw);
    } else {
      Values x;
      FARSYNC_EACH(i, kLaneValues) {
        const std::uint32_t bits =
            kCodec == Codec::int8 ? raw.get(i) : raw.get(i % 4) >> (i / 4 * 4);
        const int level = static_cast<std::int32_t>(bits << (32 - kBits)) >> (32 - kBits);
        x.at[i] = from_level(level, kLevels, step_of(scale));
      }
      return x;
    }
  }

  template <class Warp>
  FARSYNC_DEVICE static Coded load(const Warp& warp, const CodesAt& codes, int block) {
    const void* const values = codes.values + block * kValueBytes;
    Coded coded{};
    if constexpr (kCodec == Codec::int4) {
      coded.raw = warp.load(static_cast<const Quad<8>*>(values) + warp.lane());
    } else {
      coded.raw = Raw<kBits>::load(warp, values);
    }
    if constexpr (kLevels > 0) coded.scale = warp.load(codes.scales + block);
    return coded;
  }

  template <class Warp>
  FARSYNC_DEVICE void store(const Warp& warp, const CodesAt& codes, int block) const {
    void* const values = codes.values + block * kValueBytes;
    if constexpr (kCodec == Codec::int4) {
      warp.store(static_cast<Quad<8>*>(values) + warp.lane(), raw);
    } else {
      raw.store(warp, values);
    }
    if (kLevels > 0 && warp.lane() == 0) warp.store(codes.scales + block, scale);
  }
};

template <class Use>
FARSYNC_DEVICE void with_codec(Codec codec, const Use& use) {
  switch (codec) {
    case Codec::fp32: return use(Coded<Codec::fp32>{});
    case Codec::bf16: return use(Coded<Codec::bf16>{});
    default: return use(Coded<Codec::int8>{});
    case Codec::int4: return use(Coded<Codec::int4>{});
  }
}

}  // namespace farsync::cuda
