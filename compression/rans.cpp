#include "compression/rans.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "compression/codes.h"

namespace farsync::rans {
namespace {

// A state is in [2¹⁶, 2⁴⁸), and gives or takes 32 bits at a time. When it does is a toss-up, so
// the loops below have no branch for it. A stream is the final states, then the words.
constexpr std::uint64_t kLeastState = 1 << 16;
constexpr std::size_t kStateBytes = 6;
constexpr std::size_t kWordBytes = 4;

// A short stream would lose more by further states than their speed is worth.
constexpr std::size_t kLongStream = 1 << 14;
constexpr int kFewStates = 2, kManyStates = 8;

struct Encoding {
  std::uint64_t limit;       // A state this large must first give up a word.
  std::uint64_t reciprocal;  // 2⁶⁴ / frequency, rounded up: exact for states below the limit.
  std::uint64_t start;
  std::uint64_t others;  // kTotal − frequency
};

Encoding encoding_of(std::uint64_t start, std::uint64_t frequency) {
  const std::uint64_t limit = frequency << (48 - kPrecision), others = kTotal - frequency;
  if (frequency > 1) return {limit, UINT64_MAX / frequency + 1, start, others};
  return {limit, UINT64_MAX, start + others, others};  // Its quotient comes out one short.
}

// Backwards, so that decoding goes forwards.
template <int kStates>
void encode_with(const Encoding* table, std::span<const std::uint8_t> symbols,
                 std::vector<std::byte>& out) {
  const std::size_t most = symbols.size() * 2 + (kStates + 1) * kWordBytes;
  const auto room = std::make_unique_for_overwrite<std::byte[]>(most);
  std::byte* const end = room.get() + most;
  std::byte* next = end - kWordBytes;

  std::uint64_t states[kStates];
  std::ranges::fill(states, kLeastState);
  for (const std::uint8_t* at = symbols.data() + symbols.size(); at != symbols.data();) {
    at -= kStates;
#pragma GCC unroll 8
    for (int done = 0; done < kStates; ++done) {
      const int i = kStates - 1 - done;
      const Encoding& symbol = table[at[i]];
      std::uint64_t state = states[i];
      const std::uint64_t full = -std::uint64_t{state >= symbol.limit};
      store_at<std::uint32_t>(next, 0, state);
      next -= full & kWordBytes;
      state >>= full & 32;
      const std::uint64_t quotient = static_cast<__uint128_t>(state) * symbol.reciprocal >> 64;
      states[i] = state + symbol.start + quotient * symbol.others;
    }
  }
  for (const std::uint64_t state : states) {
    const auto bytes = std::bit_cast<std::array<std::byte, sizeof state>>(state);
    out.insert(out.end(), bytes.begin(), bytes.begin() + kStateBytes);
  }
  out.insert(out.end(), next + kWordBytes, end);
}

struct Decoding {
  std::uint32_t start[256], frequency[256];
  std::uint8_t symbol_at[kTotal];
};

template <int kStates>
bool decode_with(const Decoding& table, std::span<const std::byte> in,
                 std::span<std::uint8_t> symbols) {
  if (in.size() < kStates * kStateBytes) return false;
  std::uint64_t states[kStates];
  for (std::uint64_t& state : states) {
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, in.data(), kStateBytes);
    state = bytes;
    in = in.subspan(kStateBytes);
  }

  // With room behind the words, the end need be looked for only once for all the states.
  std::vector<std::byte> words(in.size() + kStates * kWordBytes);
  std::ranges::copy(in, words.begin());
  const std::byte* next = words.data();
  const std::byte* const end = next + in.size();

  std::uint8_t* const last = symbols.data() + symbols.size();
  for (std::uint8_t* at = symbols.data(); at != last; at += kStates) {
    if (next > end) return false;
#pragma GCC unroll 8
    for (int i = 0; i < kStates; ++i) {
      const std::uint64_t slot = states[i] % kTotal;
      const std::uint8_t symbol = at[i] = table.symbol_at[slot];
      const std::uint64_t state =
          table.frequency[symbol] * (states[i] / kTotal) + slot - table.start[symbol];
      const std::uint64_t low = -std::uint64_t{state < kLeastState};
      states[i] = state << (low & 32) | (load_at<std::uint32_t>(next, 0) & low);
      next += low & kWordBytes;
    }
  }
  return next == end && std::ranges::count(states, kLeastState) == kStates;
}

}  // namespace

void encode(const Frequencies& frequencies, std::span<const std::uint8_t> symbols,
            std::vector<std::byte>& out) {
  Encoding table[256];
  std::uint32_t start = 0;
  for (int symbol = 0; symbol < 256; start += frequencies[symbol++]) {
    table[symbol] = encoding_of(start, frequencies[symbol]);
  }
  if (symbols.size() < kLongStream) return encode_with<kFewStates>(table, symbols, out);
  encode_with<kManyStates>(table, symbols, out);
}

bool decode(const Frequencies& frequencies, std::span<const std::byte> in,
            std::span<std::uint8_t> symbols) {
  Decoding table;
  std::uint32_t start = 0;
  for (int symbol = 0; symbol < 256; start += frequencies[symbol++]) {
    table.start[symbol] = start;
    table.frequency[symbol] = frequencies[symbol];
    std::memset(table.symbol_at + start, symbol, frequencies[symbol]);
  }
  return symbols.size() < kLongStream ? decode_with<kFewStates>(table, in, symbols)
                                      : decode_with<kManyStates>(table, in, symbols);
}

}  // namespace farsync::rans
