#include "sims/ledger.h"

#include <numeric>

namespace farsync::sims {
namespace {

void add_flow(Delays& delays, int region, Time start, const Flow& flow) {
  delays.add(flow.flight_cause, region, flow.flight);
  delays.add(flow.cause, region, flow.last - start - flow.flight);
}

}  // namespace

void Delays::add(Cause cause, int where, Seconds more) {
  time[static_cast<int>(cause)] += more;
  region[static_cast<int>(cause)] = static_cast<std::int16_t>(where);
}

void Delays::add(const Delays& more, double share) {
  for (int i = 0; i < kCauses; ++i) {
    if (more.time[i] <= Seconds{}) continue;
    time[i] += more.time[i] * share;
    region[i] = more.region[i];
  }
}

Seconds Delays::total() const { return std::accumulate(time.begin(), time.end(), Seconds{}); }

Ledger::Ledger(int regions, int fragments)
    : paths_(regions), rounds_(fragments), journeys_(paths_.size() * rounds_.size()) {}

void Ledger::offered(Round round, int region) { journey(round, region) = {paths_[region]}; }

void Ledger::offer_in(Round round, int region, Time start, const Flow& flow) {
  Journey& latest = rounds_[slot(round)];
  if (round <= stored_ || flow.last < latest.reached) return;
  latest = journey(round, region);
  latest.reached = flow.last;
  add_flow(latest.round, region, start, flow);
}

void Ledger::stored(Round round, Time closed, Seconds took) {
  stored_ = round;
  Journey& latest = rounds_[slot(round)];
  if (latest.reached > closed) latest.round = {};  // The round did not wait for that offer.
  latest.round.add(Cause::coordinator_disk, 0, took);
  latest.reached = closed + took;
}

void Ledger::update_in(Round round, int region, int link, const Flow& flow) {
  Journey& whole = journey(round, region) = rounds_[slot(round)];
  Delays down;
  add_flow(down, link, whole.reached, flow);

  // The way down names its link only where it was worse than the way up.
  for (int i = 0; i < kCauses; ++i) {
    if (down.time[i] > whole.round.time[i]) whole.round.region[i] = down.region[i];
    whole.round.time[i] += down.time[i];
  }
  all_rounds_.add(whole.round);
  ++updates_;
}

void Ledger::waited(Round round, int region, Seconds hidden) {
  const Journey& whole = journey(round, region);
  const Seconds took = whole.round.total();
  paths_[region] = whole.before;
  if (took > hidden) paths_[region].add(whole.round, 1 - hidden / took);
}

Delays Ledger::mean_round() const {
  Delays mean;
  if (updates_ > 0) mean.add(all_rounds_, 1 / updates_);
  return mean;
}

}  // namespace farsync::sims
