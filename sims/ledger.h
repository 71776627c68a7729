// Finds what a run waits for, by following its critical path. A region that has to wait for an
// update takes over the delays of the region whose offer came last, and adds the part of that round
// which its overlap did not hide.
#pragma once

#include <array>
#include <vector>

#include "sims/flow.h"

namespace farsync::sims {

struct Delays {
  std::array<Seconds, kCauses> time{};
  std::array<std::int16_t, kCauses> region{};  // Where each cause last acted.

  void add(Cause cause, int where, Seconds more);
  void add(const Delays& more, double share = 1);
  Seconds total() const;
};

class Ledger {
 public:
  Ledger(int regions, int fragments);

  // A round, in order. The way down takes all the time from its being stored. `link` is the region
  // whose link the update came by.
  void offered(Round round, int region);
  void offer_in(Round round, int region, Time start, const Flow& flow);
  void stored(Round round, Time closed, Seconds took);
  void update_in(Round round, int region, int link, const Flow& flow);
  void waited(Round round, int region, Seconds hidden);

  void spent(int region, Cause cause, Seconds time) { paths_[region].add(cause, region, time); }

  const Delays& path(int region) const { return paths_[region]; }

  // From the offer that came last to a region's having the update, on average.
  Delays mean_round() const;

  Time membership_changed;  // When a region last left or came back.

 private:
  struct Journey {
    Delays before, round;
    Time reached;
  };

  std::size_t slot(Round round) const { return round.number % rounds_.size(); }
  Journey& journey(Round round, int region) {
    return journeys_[slot(round) * paths_.size() + region];
  }

  std::vector<Delays> paths_;      // For each region.
  std::vector<Journey> rounds_;    // For each open round: its latest offer's.
  std::vector<Journey> journeys_;  // For each region in each open round.
  Round stored_;
  Delays all_rounds_;
  double updates_ = 0;
};

}  // namespace farsync::sims
