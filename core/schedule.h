// When each round is due in lockstep mode, and what it carries.
#pragma once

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

}  // namespace farsync
