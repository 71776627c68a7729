// The settings of the algorithm: the run file's [sync] and [outer] tables.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/time.h"

namespace farsync {

// The numbers are stored and sent, so they never change.
enum class Codec : std::uint8_t { fp32 = 0, bf16 = 1, int8 = 2, int4 = 3 };
inline constexpr Codec kCodecs[] = {Codec::fp32, Codec::bf16, Codec::int8, Codec::int4};

constexpr std::string_view name_of(Codec codec) {
  constexpr std::string_view kNames[] = {"fp32", "bf16", "int8", "int4"};
  return kNames[static_cast<int>(codec)];
}

enum class Mode : std::uint8_t { lockstep = 0 };
inline constexpr Mode kModes[] = {Mode::lockstep};

constexpr std::string_view name_of(Mode mode) {
  constexpr std::string_view kNames[] = {"lockstep"};
  return kNames[static_cast<int>(mode)];
}

inline constexpr std::int64_t kMaxEvery = 1'000'000'000;
inline constexpr int kMaxFragments = 4096;

struct SyncSettings {
  std::int64_t every = 30;   // H: steps between two rounds of one fragment.
  int fragments = 3;         // P, from 1 to H.
  std::int64_t overlap = 3;  // τ: steps from offer to adoption, below H.
  double mix = 0.5;          // α: the share of its own drift that a region keeps on adopting.
  Codec codec = Codec::int4;
  double feedback = 0;  // β: the share of the residual that is carried into the next round.
  Mode mode = Mode::lockstep;
  int quorum = 1;
  Seconds timeout{60};  // How long a connection may be silent.

  bool operator==(const SyncSettings&) const = default;
};

struct OuterSettings {
  double lr = 0.7;        // η
  double momentum = 0.7;  // μ

  bool operator==(const OuterSettings&) const = default;
};

}  // namespace farsync
