// An entropy coder for bytes of known probabilities: range asymmetric numeral systems (Duda,
// arXiv 1311.2540), with several states side by side so that a processor can overlap their work.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace farsync::rans {

inline constexpr int kPrecision = 15;
inline constexpr std::uint32_t kTotal = 1 << kPrecision;

// Of each symbol. They add up to kTotal, and no symbol that occurs has zero.
using Frequencies = std::array<std::uint32_t, 256>;

// Appends to `out`. The number of symbols is a multiple of 8.
void encode(const Frequencies& frequencies, std::span<const std::uint8_t> symbols,
            std::vector<std::byte>& out);

// False unless `in` holds just so many symbols. Any bytes at all are safe.
bool decode(const Frequencies& frequencies, std::span<const std::byte> in,
            std::span<std::uint8_t> symbols);

}  // namespace farsync::rans
