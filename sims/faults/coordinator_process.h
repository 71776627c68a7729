// The real coordinator's machine and store. Where coordinator/ has threads, this has delays: the
// log is written in order, and kernels and snapshots finish in any.
#pragma once

#include "rounds/observer.h"
#include "sims/faults/auditor.h"
#include "sims/faults/network.h"
#include "sims/faults/simulated_disk.h"
#include "store/archive.h"
#include "store/outer_state.h"

namespace farsync::sims::faults {

// What outlasts a coordinator.
struct Host {
  Stage& stage;
  Network& network;
  Auditor& auditor;
  RunFile run;
  SimulatedDisk disk;
  Seconds disk_delay = 200ms;
  bool recover = false;
  std::function<void(coordinator::Event&)> tamper;
  std::function<void(const events::Entry&)> event_log;
};

class CoordinatorProcess final : public Process {
 public:
  explicit CoordinatorProcess(Host& host);

  void handle(coordinator::Event event);

  // If it could not open the directory, that says why.
  Status status() const { return machine_ ? machine_->status(stage_.clock.now()) : earlier_; }
  bool has_exited() const { return exited_; }  // By itself.

 private:
  void open_run();
  void receive(const Peer& peer, Message message);
  void on_end(Ending how) override;
  void use_disk(const Task& work);
  void in_log_order(Seconds duration, Task work);
  void on_worker(std::function<coordinator::Event()> work);

  void perform(const coordinator::WakeAt& effect);
  void perform(coordinator::Send& effect);
  void perform(const coordinator::Dismiss& effect);
  void perform(const coordinator::Prepare& effect);
  void perform(const coordinator::Load& effect);
  void perform(const coordinator::SendAnchor& effect);
  void perform(const coordinator::Unpack& effect);
  void perform(coordinator::Store& effect);
  void perform(const coordinator::Sync& effect);
  void perform(const coordinator::TakeSnapshot& effect);
  void perform(const coordinator::Merge& effect);
  void perform(const coordinator::Publish& /*effect*/) {}
  void perform(const coordinator::Announce& /*effect*/) {}
  void perform(const coordinator::Exit& effect);

  Host& host_;
  std::shared_ptr<OuterState> state_;
  Status earlier_;
  std::optional<coordinator::Machine> machine_;
  std::optional<coordinator::Observer> observer_;
  std::optional<Archive> archive_;
  Time wake_, log_busy_until_, snapshots_busy_until_;
  bool exited_ = false;
};

}  // namespace farsync::sims::faults
