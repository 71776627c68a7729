// The coordinator's side of the protocol, as a state machine with no I/O, no threads and no
// tensors. It alone decides: who is in, which offers count, and when a round is closed.
#pragma once

#include <optional>
#include <string>

#include "core/run_file.h"
#include "rounds/admission.h"
#include "rounds/coordinator_events.h"
#include "rounds/exchange.h"
#include "rounds/membership.h"

namespace farsync::coordinator {

class Machine {
 public:
  explicit Machine(RunFile run) : run_(std::move(run)) {}
  Machine(const Machine&) = delete;  // Its parts refer to each other.

  // Never throws on account of a peer. After Exit it ignores every event.
  Effects handle(Time now, Event event);

  // All but the traffic, which the machine does not see.
  Status status(Time now) const;

 private:
  void on(const Tick& event);
  void on(Received& event);
  void on(const Disconnected& event);
  void on(const Loaded& event) { admission_.on(event); }
  void on(const Unpacked& event) { exchange_->on(event); }
  void on(const Stored& event);
  void on(const Merged& event) { exchange_->on(event); }
  void on(const Fault& event);

  void receive(const Peer& stranger, const Message& message);
  void receive(const Member& member, Message& message);
  void lose(Region& region, const std::string& reason);
  void start();
  void end(RunState state, const std::string& reason);
  std::string waiting_for() const;
  bool over() const { return state_ == RunState::finished || state_ == RunState::failed; }

  const RunFile run_;
  Effects effects_;
  Membership membership_{run_, effects_};
  Admission admission_{run_.sync.fragments, membership_, effects_};
  std::optional<Exchange> exchange_;  // Once the run has started.

  RunState state_ = RunState::joining;
  std::string failure_;
  std::optional<Time> started_;
  Time now_, last_progress_;
};

}  // namespace farsync::coordinator
