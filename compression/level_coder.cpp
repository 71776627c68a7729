#include "compression/level_coder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>

#include "compression/golomb.h"
#include "compression/rans.h"
#include "compression/rules/rule.h"
#include "core/error.h"

namespace farsync {
namespace {

// These loops are a small part of the time, so the vectors that every processor has will do.
using Bytes [[gnu::vector_size(16)]] = std::uint8_t;
constexpr int kVector = sizeof(Bytes);

Bytes all(std::uint8_t byte) { return Bytes{} + byte; }

[[noreturn]] void damaged(std::string_view what) { fail("a packed chunk is damaged: {}", what); }

std::span<const std::byte> take(std::span<const std::byte>& bytes, std::size_t size) {
  if (size > bytes.size()) fail("a packed chunk is cut short: it ends before its levels begin");
  return std::exchange(bytes, bytes.subspan(size)).first(size);
}

void check_end(std::size_t read, std::size_t size) {
  if (read > size) fail("a packed chunk is cut short: it ends among its largest levels");
  if (read < size) fail("a packed chunk is oversized: {} bytes follow its levels", size - read);
}

// What the blocks that are not all zeros hold.
struct Census {
  static constexpr std::int64_t kMostSampled = 4096;

  std::vector<std::int64_t> blocks;
  int largest = 0;                // Of all the levels' magnitudes.
  std::array<int, 256> counts{};  // Of a sample, by the level's byte.
  int sampled = 0;

  int count_beyond(int limit) const {
    int count = sampled;
    for (int level = -limit; level <= limit; ++level) count -= counts[level & 0xff];
    return count;
  }
};

// A level is a *digit* of so many bits, in two's complement, and the digits of several make one
// byte for the entropy coder. The most negative digit is an escape: its level is in a list.
template <int kBits>
struct Digits {
  static constexpr int kCount = 1 << kBits, kEscape = kCount / 2;
  static constexpr int kInSymbol = 8 / kBits;
  static constexpr int kSymbols = kBlockValues / kInSymbol;  // Symbol i has value i, i + this, …

  // A digit's share of the levels is as the square of its root, so a byte is precise enough.
  using Roots = std::array<std::uint8_t, kCount>;

  static Roots roots_of(const Census& census) {
    Roots roots{};
    for (int level = -kEscape; level < kEscape; ++level) {
      if (std::abs(level) > census.largest) continue;
      const std::int64_t count =
          level == -kEscape ? census.count_beyond(kEscape - 1) : census.counts[level & 0xff];
      std::uint8_t& root = roots[level & (kCount - 1)] = 1;
      while (root < 255 && std::int64_t{root} * (root + 1) * census.sampled < count * 255 * 255) {
        ++root;
      }
    }
    return roots;
  }

  // As if the digits were independent. The likeliest symbol settles the rounding.
  static rans::Frequencies frequencies_of(const Roots& roots) {
    std::uint64_t sum = 0;
    for (const int root : roots) sum += static_cast<std::uint64_t>(root * root);
    if (sum == 0) damaged("it allows no level at all");
    rans::Frequencies frequencies;
    for (int symbol = 0; symbol < 256; ++symbol) {
      std::uint64_t share = std::uint64_t{1} << 40;
      bool possible = true;
      for (int i = 0; i < kInSymbol; ++i) {
        const std::uint64_t root = roots[symbol >> (i * kBits) & (kCount - 1)];
        share = share * root * root / sum;
        possible &= root > 0;
      }
      frequencies[symbol] = possible ? 1 + (share * (rans::kTotal - 256) >> 40) : 0;
    }
    const std::uint32_t total = std::reduce(frequencies.begin(), frequencies.end());
    *std::ranges::max_element(frequencies) += rans::kTotal - total;
    return frequencies;
  }

  static void join(const std::byte* levels, std::uint8_t* symbols) {
#pragma GCC unroll 8
    for (int at = 0; at < kSymbols; at += kVector) {
      Bytes joined{};
#pragma GCC unroll 4
      for (int i = 0; i < kInSymbol; ++i) {
        const auto each = load_at<Bytes>(levels + i * kSymbols + at, 0);
        const Bytes digits = each + all(kEscape) < all(kCount) ? each : all(kEscape);
        joined |= (digits & all(kCount - 1)) << (i * kBits);
      }
      store_at(symbols + at, 0, joined);
    }
  }

  static void split(const std::uint8_t* symbols, std::byte* levels) {
    for (int at = 0; at < kSymbols; at += kVector) {
      const auto joined = load_at<Bytes>(symbols + at, 0);
#pragma GCC unroll 4
      for (int i = 0; i < kInSymbol; ++i) {
        const Bytes digits = joined >> (i * kBits) & all(kCount - 1);
        store_at<Bytes>(levels + i * kSymbols + at, 0, (digits ^ all(kEscape)) - all(kEscape));
      }
    }
  }

  // Calls `use` with the place in the block of each escape. It finds them 64 digits at a time.
  static void for_escapes(const std::uint8_t* symbols, const auto& use) {
    constexpr std::uint64_t kTops = UINT64_MAX / (kCount - 1) * kEscape;
    for (int first = 0; first < kSymbols; first += 8 * kBits) {
      std::uint64_t found = 0;
#pragma GCC unroll 4
      for (int word = 0; word < kBits; ++word) {
        const auto digits = load_at<std::uint64_t>(symbols + first, word);
        found |= (digits & kTops & ~((digits & ~kTops) + ~kTops)) >> (kBits - 1 - word);
      }
      for (; found != 0; found &= found - 1) {
        const unsigned bit = std::countr_zero(found), digit = bit / kBits;
        use(first + bit % kBits * 8 + digit / kInSymbol + digit % kInSymbol * kSymbols);
      }
    }
  }

  static void pack(Codes<const std::byte> codes, const Census& census,
                   std::vector<std::byte>& out) {
    const std::size_t count = census.blocks.size() * kSymbols;
    const auto symbols = std::make_unique_for_overwrite<std::uint8_t[]>(count);
    std::vector<std::uint16_t> escapes;
    std::uint8_t* next = symbols.get();
    for (const std::int64_t block : census.blocks) {
      const std::byte* const levels = codes.values(block);
      join(levels, next);
      if (census.largest >= kEscape) {
        for_escapes(next, [&](unsigned place) {
          const auto level = load_at<std::int8_t>(levels, place);
          escapes.push_back(2 * (std::abs(level) - kEscape) + (level < 0));
        });
      }
      next += kSymbols;
    }

    const Roots roots = roots_of(census);
    out.push_back(std::byte{kBits});
    for (const std::uint8_t root : roots) out.push_back(std::byte{root});
    const std::size_t size_at = out.size();
    out.resize(size_at + sizeof(std::uint32_t));
    rans::encode(frequencies_of(roots), {symbols.get(), count}, out);
    store_at<std::uint32_t>(&out[size_at], 0, out.size() - size_at - sizeof(std::uint32_t));
    golomb::write(escapes, out);
  }

  static void unpack(std::span<const std::byte> packed, std::span<const std::int64_t> blocks,
                     Codes<std::byte> codes) {
    const auto roots = load_at<Roots>(take(packed, sizeof(Roots)).data(), 0);
    const auto size = load_at<std::uint32_t>(take(packed, sizeof(std::uint32_t)).data(), 0);
    if (size >= packed.size()) fail("a packed chunk is cut short: it ends among its levels");
    const std::size_t count = blocks.size() * kSymbols;
    const auto symbols = std::make_unique_for_overwrite<std::uint8_t[]>(count);
    if (!rans::decode(frequencies_of(roots), take(packed, size), {symbols.get(), count})) {
      damaged(fmt::format("its levels are not those of {} blocks", blocks.size()));
    }

    golomb::Reader escapes(packed);
    const std::uint8_t* next = symbols.get();
    for (const std::int64_t block : blocks) {
      std::byte* const levels = codes.values(block);
      split(next, levels);
      if (roots[kEscape] > 0) {
        for_escapes(next, [&](unsigned place) {
          const std::uint32_t number = escapes.next(), sign = -(number & 1);
          store_at<std::uint8_t>(levels, place, ((number / 2 + kEscape) ^ sign) - sign);
        });
      }
      next += kSymbols;
    }
    check_end(escapes.bytes_read(), packed.size());
  }
};

// By lane, of these and the magnitudes of a block's levels.
Bytes largest_with(Bytes largest, const std::byte* levels) {
#pragma GCC unroll 16
  for (int at = 0; at < kBlockValues; at += kVector) {
    const auto each = load_at<Bytes>(levels + at, 0);
    const Bytes negated = -each, magnitudes = each < negated ? each : negated;
    largest = largest > magnitudes ? largest : magnitudes;
  }
  return largest;
}

int largest_lane(Bytes bytes) {
  return std::ranges::max(std::bit_cast<std::array<std::uint8_t, kVector>>(bytes));
}

void take_sample(Codes<const std::byte> codes, Census& census) {
  const std::int64_t values = std::ssize(census.blocks) * kBlockValues;
  const std::uint64_t stride = (values / Census::kMostSampled) | 1;  // Odd, to visit every place.
  for (std::uint64_t i = 0; i < static_cast<std::uint64_t>(values); i += stride, ++census.sampled) {
    const std::byte* const levels = codes.values(census.blocks[i / kBlockValues]);
    ++census.counts[load_at<std::uint8_t>(levels, i % kBlockValues)];
  }
}

}  // namespace

bool pack_levels(Codes<const std::byte> codes, std::vector<std::byte>& out) {
  Census census;
  std::vector<std::uint16_t> changes;
  Bytes largest{}, largest_unscaled{};
  int last_key = 0;
  for (std::int64_t block = 0; block < codes.blocks(); ++block) {
    const int key = codes.scale(block) / rules::kScalesInKey;
    if (codes.scale(block) != rules::scale_at(key)) return false;
    changes.push_back(golomb::folded(key - std::exchange(last_key, key)));
    if (key != 0) census.blocks.push_back(block);
    Bytes& so_far = key != 0 ? largest : largest_unscaled;
    so_far = largest_with(so_far, codes.values(block));
  }
  if (largest_lane(largest_unscaled) > 0) return false;
  census.largest = largest_lane(largest);
  golomb::write(changes, out);
  if (census.blocks.empty()) return true;

  // Narrow digits halve the coder's work, if few of the levels that are not zero must escape.
  take_sample(codes, census);
  const int escapes = census.count_beyond(1);
  const bool narrow = 50 * escapes <= census.sampled && 8 * escapes <= census.count_beyond(0);
  narrow ? Digits<2>::pack(codes, census, out) : Digits<4>::pack(codes, census, out);
  return true;
}

void unpack_levels(std::span<const std::byte> packed, Codes<std::byte> codes) {
  golomb::Reader changes(packed);
  std::vector<std::int64_t> blocks;
  int key = 0;
  for (std::int64_t block = 0; block < codes.blocks(); ++block) {
    key += golomb::unfolded(changes.next());
    if (changes.bytes_read() > packed.size()) break;
    if (key < 0 || key > UINT16_MAX / rules::kScalesInKey) damaged("a scale is out of range");
    codes.set_scale(block, rules::scale_at(key));
    if (key != 0) blocks.push_back(block);
    if (key == 0) std::memset(codes.values(block), 0, kBlockValues);
  }
  take(packed, changes.bytes_read());
  if (blocks.empty()) return check_end(0, packed.size());

  switch (static_cast<int>(take(packed, 1).front())) {
    case 2: return Digits<2>::unpack(packed, blocks, codes);
    case 4: return Digits<4>::unpack(packed, blocks, codes);
    default: damaged("its digits have neither 2 nor 4 bits");
  }
}

}  // namespace farsync
