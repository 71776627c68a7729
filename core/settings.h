// The settings of the algorithm: the run file's [sync] and [outer] tables.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/time.h"

namespace farsync {

// The numbers are stored and sent, so they never change.
enum class Codec : std::uint8_t { fp32 = 0, bf16 = 1, int8 = 2, int4 = 3, entropy = 4, topk = 5 };
inline constexpr Codec kCodecs[] = {Codec::fp32, Codec::bf16,    Codec::int8,
                                    Codec::int4, Codec::entropy, Codec::topk};

constexpr std::string_view name_of(Codec codec) {
  constexpr std::string_view kNames[] = {"fp32", "bf16", "int8", "int4", "entropy", "topk"};
  return kNames[static_cast<int>(codec)];
}

// `topk` leaves out most of a delta, and must send it later. The others gain nothing from that.
constexpr double default_feedback(Codec codec) { return codec == Codec::topk ? 0.95 : 0; }

inline constexpr double kMinBits = 0.25, kMaxBits = 4;
inline constexpr double kMinDensity = 1.0 / 256;  // One value in each block.

// How much is sent by the codecs that leave it open.
struct Rate {
  double bits = 1;        // Of `entropy`: for each value, once packed.
  double density = 0.25;  // Of `topk`: the share of the values that it keeps.

  bool operator==(const Rate&) const = default;
};

enum class MergeRule : std::uint8_t { mean = 0, direction = 1 };
inline constexpr MergeRule kMergeRules[] = {MergeRule::mean, MergeRule::direction};

constexpr std::string_view name_of(MergeRule rule) {
  constexpr std::string_view kNames[] = {"mean", "direction"};
  return kNames[static_cast<int>(rule)];
}

enum class Mode : std::uint8_t { lockstep = 0, elastic = 1 };
inline constexpr Mode kModes[] = {Mode::lockstep, Mode::elastic};

constexpr std::string_view name_of(Mode mode) {
  constexpr std::string_view kNames[] = {"lockstep", "elastic"};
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
  std::optional<double> feedback;  // β: the share of the residual that the next round carries.
  Mode mode = Mode::lockstep;
  int quorum = 1;
  Seconds timeout{60};  // How long a connection may be silent.
  std::optional<Codec> codec_down;
  Rate rate;

  // What was left unset follows `codec`, even when that changes in a live run.
  Codec update_codec() const { return codec_down.value_or(codec); }
  bool uses(Codec which) const { return codec == which || update_codec() == which; }
  double offer_feedback() const { return feedback.value_or(default_feedback(codec)); }
  double update_feedback() const { return feedback.value_or(default_feedback(update_codec())); }

  bool operator==(const SyncSettings&) const = default;
};

struct OuterSettings {
  double lr = 0.7;        // η
  double momentum = 0.7;  // μ
  MergeRule merge = MergeRule::mean;

  bool operator==(const OuterSettings&) const = default;
};

}  // namespace farsync
