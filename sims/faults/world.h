// A whole run in one thread: the real state machines, store, kernels and codecs, on a simulated
// clock, network and disk, with an auditor looking on. Nothing here restarts by itself.
#pragma once

#include "sims/faults/coordinator_process.h"
#include "sims/faults/supervisors.h"

namespace farsync::sims::faults {

class World {
 public:
  struct Options {
    std::uint64_t seed = 0;
    double duplicates = 0;
    bool framed = true;
    Transcript transcript;
  };

  // The run file's regions are those that are added.
  World(RunFile run, const Options& options);

  Site& add_region(const Trainer& trainer, int nodes = 1, int ranks_per_node = 1);

  CoordinatorProcess& start_coordinator();
  Supervisor& start_by_hand(Site& site, int ranks);
  Supervisor& start_node(Site& site, int machine);

  // It is given once. The answer is empty until it comes.
  const std::string& order(Message message);

  // False if `limit` passes first.
  bool run_until(const std::function<bool()>& condition, Seconds limit);
  void pass(Seconds time);

  CoordinatorProcess& coordinator() { return *coordinators_.back(); }
  Time now() const { return stage.clock.now(); }

  Stage stage;
  Network network;
  Auditor auditor{stage};
  Host host;
  std::deque<Site> sites;

 private:
  void beat();

  Route operators_route_;
  std::vector<std::unique_ptr<CoordinatorProcess>> coordinators_;
  std::vector<std::unique_ptr<Process>> others_;
};

}  // namespace farsync::sims::faults
