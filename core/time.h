// The three clocks of a run: seconds, steps and rounds.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <compare>
#include <cstdint>

namespace farsync {

using Seconds = std::chrono::duration<double>;

// An instant on a clock that never goes back. Under simulation it is not the machine's.
using Time = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

inline Time monotonic_now() { return std::chrono::steady_clock::now(); }

// A place in a sequence that counts from 1, where 0 is "none yet".
template <class Tag>
struct Ordinal {
  std::int64_t number = 0;

  constexpr auto operator<=>(const Ordinal&) const = default;
  constexpr Ordinal operator+(std::int64_t count) const { return {number + count}; }
  constexpr Ordinal& operator++() { return *this = *this + 1; }
};

using Step = Ordinal<struct StepTag>;
using Round = Ordinal<struct RoundTag>;

}  // namespace farsync

template <class Tag>
struct fmt::formatter<farsync::Ordinal<Tag>> : fmt::formatter<std::int64_t> {
  auto format(farsync::Ordinal<Tag> ordinal, format_context& context) const {
    return formatter<std::int64_t>::format(ordinal.number, context);
  }
};
