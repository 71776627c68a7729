// The simulated links: for each region, a line to the coordinator and a line back.
#pragma once

#include <vector>

#include "core/random.h"
#include "core/run_file.h"
#include "sims/clock.h"
#include "sims/flow.h"

namespace farsync::sims {

// One direction of a link. Bytes leave it, and arrive, in the order in which they were given.
class Line {
 public:
  Line(Link link, int ranks, std::uint64_t seed);

  void start_script(Time now);

  // Returns the flow as it arrives.
  Flow carry(Flow flow, double bytes);

  // What is still on its way no longer holds up what follows.
  void abandon(Time now);

  // When a word that waits behind nothing gets through.
  Time next_contact(Time now) const;

  Time busy_until() const { return busy_until_; }
  double bytes_carried() const { return bytes_carried_; }

 private:
  struct Rate {
    double bits_per_second;
    Cause limit;
  };

  Rate rate(const LinkState& state, double chunks) const;
  void widen(double bytes, double chunks);
  void fly(Flow& flow, double bytes, double bits_per_second);

  Link link_;
  std::vector<LinkEvent> script_;  // The link's events, until they start.
  const LinkState usual_;
  const double ranks_;
  int streams_;  // Of each rank.
  Random random_;
  Time origin_, busy_until_, last_arrival_;
  bool held_by_events_ = false;  // The last flow was, and so is one that queues behind it.
  double bytes_carried_ = 0;
};

class Network {
 public:
  Network(Clock& clock, const RunFile& run, std::uint64_t seed);

  Line& up(int region) { return up_[region]; }
  Line& down(int region) { return down_[region]; }

  // Sends one message from now.
  void send(Line& line, double bytes, Task arrived);

  void abandon(int region);  // Its ranks' connections have ended.
  Time next_contact(int region) const { return up_[region].next_contact(clock_.now()); }

  // The links' events count from now. `lost` hears of each outage that lasts for `sync.timeout`.
  void start_script(std::function<void(int region)> lost);

 private:
  void watch(int region, Seconds from);

  Clock& clock_;
  const RunFile& run_;
  std::vector<Line> up_, down_;
  Time origin_;
  std::function<void(int)> lost_;
};

}  // namespace farsync::sims
