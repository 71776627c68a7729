// What starts a region's ranks: nodes that do as launch/node.cpp does, or a launcher like torchrun,
// which knows nothing of the coordinator.
#pragma once

#include "sims/faults/rank_process.h"

namespace farsync::sims::faults {

// A machine with its ranks, which end when it does.
class Supervisor : public Process {
 public:
  Supervisor(Site& site, std::string name) : Process(site.stage, std::move(name)), site_(site) {}

  const std::vector<RankProcess*>& ranks() const { return ranks_; }
  const std::string& failure() const { return failure_; }

  void freeze_machine(Seconds duration);
  virtual void terminate() = 0;  // SIGTERM.

 protected:
  void start_rank(int rank, int ranks, std::int64_t incarnation);
  void end_ranks();  // With SIGTERM, and a moment later with SIGKILL.
  virtual void on_exit(const std::string& what, Ending how) = 0;
  void on_end(Ending how) override;

  Site& site_;
  std::vector<RankProcess*> ranks_;  // Those whose end it has not yet seen.
  std::string failure_;
};

class Launcher final : public Supervisor {
 public:
  Launcher(Site& site, int ranks);
  void terminate() override;

 private:
  void on_exit(const std::string& what, Ending how) override;
};

class NodeProcess final : public Supervisor {
 public:
  NodeProcess(Site& site, int machine);
  void terminate() override;

 private:
  void receive(const Message& message);
  void start_ranks(const Placement& placement);
  void recall(Seconds delay);
  void on_exit(const std::string& what, Ending how) override;
  void judge();
  void stop_if_over();
  void lose_patience_after(Seconds wait);

  Client client_;
  Enlist state_;
  Seconds wait_ = 600s;
  std::int64_t connections_ = 0;
  bool connected_ = true, judged_ = false, recalled_ = false, terminating_ = false;
};

}  // namespace farsync::sims::faults
