// Pools the ranks' votes with one tiny all-reduce, always in host memory.
#pragma once

#include <array>

#include "region_agent/collectives/collectives.h"
#include "rounds/rank_events.h"

namespace farsync {

class Ballot {
 public:
  explicit Ballot(Collectives& collectives) : collectives_(collectives) {}
  Ballot(const Ballot&) = delete;  // The all-reduce works on its memory.

  // Collective. `step` shows ranks that have come apart, and `timing` whether the trainer waits.
  void cast(const rank::Vote& vote, Step step, Timing timing);

  // Waits for the result of the last `cast`. Nothing if there has been none.
  std::optional<rank::Vote> count();

 private:
  Collectives& collectives_;
  std::array<std::int64_t, 9> values_{};
  std::optional<Completion> pending_;
  std::optional<rank::Vote> result_;
};

}  // namespace farsync
