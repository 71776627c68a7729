#include "region_agent/collectives/reduce.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "compression/arithmetic.h"
#include "compression/host_kernels.h"

namespace farsync::collectives {
namespace {

using Terms = std::span<const std::byte* const>;

// A format is how values are stored, and the type in which they accumulate.
template <class T>
struct Native {
  using Stored = T;
  using Wide = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

template <auto kWiden, auto kNarrow>
struct Half {
  using Stored = std::uint16_t;
  using Wide = float;
  static float widen(Stored value) { return kWiden(value); }
  static Stored narrow(float value) { return kNarrow(value); }
};

template <Reduction kReduction, class T>
T combine(T left, T right) {
  if constexpr (kReduction == Reduction::min) {
    return right < left || std::isnan(right) ? right : left;
  } else if constexpr (kReduction == Reduction::max) {
    return right > left || std::isnan(right) ? right : left;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(left) + static_cast<std::make_unsigned_t<T>>(right);
  } else {
    return left + right;
  }
}

// Loops of a fixed length over a local array are what compilers vectorise at -O2. Unrolled, they
// keep the running totals in registers, so each term is read once and the result written once.
template <class Format, Reduction kReduction, int kValues>
void fold_tile(Terms terms, std::byte* result, std::size_t offset) {
  using Stored = Format::Stored;
  const auto value = [offset](const std::byte* term, int i) {
    Stored stored;
    std::memcpy(&stored, term + offset + i * sizeof stored, sizeof stored);
    return Format::widen(stored);
  };

  typename Format::Wide totals[kValues];
#pragma GCC unroll 8
  for (int i = 0; i < kValues; ++i) totals[i] = value(terms[0], i);
  for (const std::byte* term : terms.subspan(1)) {
#pragma GCC unroll 8
    for (int i = 0; i < kValues; ++i) totals[i] = combine<kReduction>(totals[i], value(term, i));
  }
  const auto ranks = static_cast<Format::Wide>(static_cast<int>(terms.size()));
#pragma GCC unroll 8
  for (int i = 0; i < kValues; ++i) {
    const Stored stored =
        Format::narrow(kReduction == Reduction::mean ? totals[i] / ranks : totals[i]);
    std::memcpy(result + offset + i * sizeof stored, &stored, sizeof stored);
  }
}

// Not inlined, so that no arithmetic moves across the change of mode.
template <class Format, Reduction kReduction>
[[gnu::noinline]] void fold(Terms terms, std::byte* result, std::size_t bytes) {
  constexpr int kTileValues = 32;
  constexpr std::size_t kLineBytes = 64, kPageBytes = 4096;
  constexpr std::size_t kSize = sizeof(typename Format::Stored);
  std::size_t offset = 0;
  for (; offset + kTileValues * kSize <= bytes; offset += kTileValues * kSize) {
    // The peers' terms have just arrived, and are in the cache. The result's place is not, and the
    // processor's own prefetching stops at each page.
    for (std::size_t line = 0; line < kTileValues * kSize; line += kLineBytes) {
      __builtin_prefetch(result + offset + line + kPageBytes, /*for writing*/ 1);
    }
    fold_tile<Format, kReduction, kTileValues>(terms, result, offset);
  }
  for (; offset < bytes; offset += kSize) fold_tile<Format, kReduction, 1>(terms, result, offset);
}

template <class Format>
void fold_as(Terms terms, const Buffer& result, Reduction reduction) {
  auto* data = static_cast<std::byte*>(result.data);
  if (reduction == Reduction::sum) fold<Format, Reduction::sum>(terms, data, result.bytes());
  if (reduction == Reduction::min) fold<Format, Reduction::min>(terms, data, result.bytes());
  if (reduction == Reduction::max) fold<Format, Reduction::max>(terms, data, result.bytes());
  if constexpr (std::is_floating_point_v<typename Format::Wide>) {
    if (reduction == Reduction::mean) fold<Format, Reduction::mean>(terms, data, result.bytes());
  }
}

}  // namespace

void reduce(Terms terms, const Buffer& result, Reduction reduction) {
  using Bf16 = Half<arithmetic::from_bf16, arithmetic::to_bf16>;
  using F16 = Half<arithmetic::from_f16, arithmetic::to_f16>;
  const StandardFloatMode mode;
  switch (result.type) {
    case DType::f32: return fold_as<Native<float>>(terms, result, reduction);
    case DType::bf16: return fold_as<Bf16>(terms, result, reduction);
    case DType::f16: return fold_as<F16>(terms, result, reduction);
    case DType::f64: return fold_as<Native<double>>(terms, result, reduction);
    case DType::i64: return fold_as<Native<std::int64_t>>(terms, result, reduction);
    case DType::i32: return fold_as<Native<std::int32_t>>(terms, result, reduction);
    case DType::i16: return fold_as<Native<std::int16_t>>(terms, result, reduction);
    case DType::i8: return fold_as<Native<std::int8_t>>(terms, result, reduction);
    case DType::u8:
    case DType::boolean: return fold_as<Native<std::uint8_t>>(terms, result, reduction);
  }
}

}  // namespace farsync::collectives
