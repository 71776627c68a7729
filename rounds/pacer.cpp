#include "rounds/pacer.h"

#include <algorithm>

namespace farsync::coordinator {

template <class Test>
bool Pacer::quorum_passes(const Test& test) const {
  int training = 0, passing = 0;
  for (const Region& region : membership_.regions()) {
    if (!region.trains()) continue;
    ++training;
    passing += test(region) ? 1 : 0;
  }
  return training > 0 && passing >= std::min(training, context_.run.sync.quorum);
}

void Pacer::review(Round furthest) {
  called_ = std::max(called_, context_.last_closed);  // Regions that are done need no call.
  const Round before = called_;
  const auto has_reached = [this](const Region& region) { return region.crew->reached > called_; };
  while (called_ < furthest && quorum_passes(has_reached)) ++called_;
  if (called_ == before) return;

  period_ = context_.now - std::exchange(last_call_, context_.now);
  for (const Region& region : membership_.regions()) {
    if (region.has_started()) membership_.send(*region.crew, Called{called_});
  }
}

void Pacer::resend(PeerId rank) {
  if (context_.run.sync.mode == Mode::elastic) context_.emit(Send{rank, Called{called_}});
}

// A slow region hears of a call a step or two late, and its link may be longer. So it gets as long
// again as the quorum took, and half the time between two calls.
bool Pacer::grace_is_over(OpenRound& round) {
  const auto has_offered = [&](const Region& region) {
    return round.accepted(region.index()) != nullptr;
  };
  if (!quorum_passes(has_offered)) return false;
  if (!round.grace_ends) {
    const Seconds grace = (context_.now - last_call_) + period_ / 2;
    round.grace_ends = context_.now + std::min(grace, context_.run.sync.timeout);
  }
  return context_.passed(*round.grace_ends);
}

}  // namespace farsync::coordinator
