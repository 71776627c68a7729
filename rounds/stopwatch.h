// Times a rank's rounds, by watching its state machine. Rank 0 sends the result in its reports,
// since the coordinator cannot see when an update arrives or how long the trainer waits for it.
#pragma once

#include <map>
#include <vector>

#include "proto/status.h"
#include "rounds/rank_machine.h"

namespace farsync::rank {

class Stopwatch {
 public:
  // Stands in for `machine.handle(now, event)`.
  Effects handle(Machine& machine, Time now, Event event);

  // Gives `report` the rounds adopted since the last call, and says whether there were any.
  bool fill(Report& report);

 private:
  void see(Seconds now, const Event& event);
  void see(Seconds now, const Effect& effect);

  std::map<Round, RoundTimes> open_;
  std::vector<RoundTimes> adopted_;
  Round offering_, adopting_;
  Seconds trainer_idle_since_{}, handshake_{};
  std::optional<Seconds> ready_at_;
};

}  // namespace farsync::rank
