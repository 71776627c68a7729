// What operators ask of a run: to change its settings, to drain a region, to stop. Each is answered
// once it has happened and is on disk, and asking twice does no harm.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "rounds/exchange.h"
#include "rounds/nodes.h"

namespace farsync::coordinator {

// The settings in force, with these KEY=VALUE changes. Refuses those that a run cannot change.
Tuning changed_tuning(RunFile run, const Tuning& current, std::span<const std::string> settings);

// Refuses a run file with which the run of the other cannot go on.
void check_continues(const RunFile& before, const RunFile& after);

class Orders {
 public:
  Orders(Context& context, Membership& membership, Nodes& nodes)
      : context_(context), membership_(membership), nodes_(nodes) {}

  // These throw if it cannot be done.
  void change(PeerId asker, const Change& order, Exchange& exchange);
  void drain(PeerId asker, const Drain& order);
  void stop(PeerId asker);

  void review();
  bool stop_asked() const { return !stoppers_.empty(); }
  void answer_stop(const Message& answer);

 private:
  Context& context_;
  Membership& membership_;
  Nodes& nodes_;
  std::vector<std::pair<PeerId, Region*>> draining_;
  std::vector<PeerId> stoppers_;
};

}  // namespace farsync::coordinator
