// When each round is due, what it carries, and how settings change while a run goes on.
#pragma once

#include <algorithm>

#include "core/settings.h"
#include "core/tensor.h"
#include "core/time.h"

namespace farsync {

// All that a rank or the coordinator needs in order to play its part in one round.
struct Call {
  Round round;
  int fragment = 0;
  Step step;  // The round is due after this step.
  SyncSettings sync;

  Step adoption_step() const { return step + sync.overlap; }

  // A quantised variance could turn negative, so buffers travel whole.
  Codec codec_for(Kind kind) const { return kind == Kind::buffer ? Codec::fp32 : sync.codec; }
  Codec update_codec_for(Kind kind) const {
    return kind == Kind::buffer ? Codec::fp32 : sync.update_codec();
  }

  bool operator==(const Call&) const = default;
};

// Round r carries fragment (r − 1) mod P, and is due after step ⌈r·H/P⌉.
inline Call call_for(Round round, const SyncSettings& sync) {
  const std::int64_t cycles = (round.number - 1) / sync.fragments;
  const std::int64_t fragment = (round.number - 1) % sync.fragments;
  const std::int64_t into_cycle =
      ((fragment + 1) * sync.every + sync.fragments - 1) / sync.fragments;
  return {round, static_cast<int>(fragment), Step{cycles * sync.every + into_cycle}, sync};
}

// The settings that rounds run under.
struct Tuning {
  SyncSettings sync;
  OuterSettings outer;

  bool operator==(const Tuning&) const = default;
};

// The rounds after one, which was due after step `from`.
struct Era {
  Round after;
  Step from;
  Tuning tuning;

  bool operator==(const Era&) const = default;
};

// Up to P rounds are open at once, so two eras cover all those that anyone still works on.
struct Schedule {
  Era former, latest;

  const Era& era_of(Round round) const { return round > latest.after ? latest : former; }

  Call call(Round round) const {
    const Era& era = era_of(round);
    const SyncSettings& sync = era.tuning.sync;
    const Round into_era{std::max<std::int64_t>(round.number - era.after.number, 0)};
    return {round, static_cast<int>((round.number + sync.fragments - 1) % sync.fragments),
            era.from + (into_era > Round{} ? call_for(into_era, sync).step.number : 0), sync};
  }

  // A change rides on the update of round r, and holds from round r + P: the first that no region
  // can offer before it has adopted r.
  bool can_change(Round carrier) const { return carrier >= latest.after; }
  void change(Round carrier, const Tuning& tuning) {
    const Round last_unchanged = carrier + (tuning.sync.fragments - 1);
    *this = {latest, {last_unchanged, call(last_unchanged).step, tuning}};
  }

  static Schedule starting(const Era& era) { return {era, era}; }

  bool operator==(const Schedule&) const = default;
};

}  // namespace farsync
