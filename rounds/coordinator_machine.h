// The coordinator's side of the protocol, as a state machine with no I/O, no threads and no
// tensors. It alone decides: who is in, which offers count, and when a round is closed.
//
// An event only changes what the machine knows. Each part then reviews that, and does whatever has
// become possible or overdue. So it does not matter in which order things come to be true.
#pragma once

#include <optional>
#include <string>

#include "core/run_file.h"
#include "rounds/admission.h"
#include "rounds/exchange.h"
#include "rounds/founding.h"
#include "rounds/nodes.h"
#include "rounds/orders.h"

namespace farsync::coordinator {

// How a coordinator comes by its run.
struct Origin {
  RunId id{1};                     // For a new run. None: recover it from the regions.
  std::optional<History> history;  // Of the run that is in the directory, if there is one.
  Status status;                   // The last that was logged there.
};

class Machine {
 public:
  explicit Machine(RunFile run, Origin origin = {})
      : context_(std::move(run)), origin_(std::move(origin)) {}
  Machine(const Machine&) = delete;  // Its parts refer to each other.

  // Never throws on account of a peer. After Exit it ignores every event.
  Effects handle(Time now, Event event);

  // All but the traffic, which the machine does not see.
  Status status(Time now) const;

  const RunFile& run() const { return context_.run; }

 private:
  // Each says whether a review could find anything new. Most events are chunks, and give none.
  bool on(const Tick& event);
  bool on(Received& event);
  bool on(const Disconnected& event);
  bool on(const Loaded& event);
  bool on(const Unpacked& event) { return exchange_->on(event); }
  bool on(const Stored& event);
  bool on(const Merged& event) { return exchange_->on(event); }
  bool on(const SnapshotTaken& event);
  bool on(const Amended& event);
  bool on(const Fault& event);
  bool on(const Quit& event);

  void begin();
  void receive(const Peer& stranger, const Message& message);
  void welcome(const Peer& peer);
  void meet(const Peer& peer, const Meet& message);
  void obey(PeerId asker, const Message& order);
  void receive(const Member& member, Message& message);
  void part(const Member& member, const Finish& message);

  void review();
  void review_ending();
  void review_progress();
  void conclude(RunState state, const std::string& reason);
  void halt(const std::string& reason, bool asked_for);
  void end(RunState state, const std::string& reason, const Message& last_words);
  std::string waiting_for() const;

  Context context_;
  Origin origin_;
  Membership membership_{context_};
  Nodes nodes_{context_, membership_};
  Orders orders_{context_, membership_, nodes_};
  Founding founding_{context_, membership_, origin_.id};
  Admission admission_{context_, membership_};
  std::optional<Exchange> exchange_;  // Once there is an anchor.

  Round round_at_start_;
  bool begun_ = false, stopping_ = false, concluding_ = false;
  std::optional<RunState> ended_as_;
  std::string end_reason_;
};

}  // namespace farsync::coordinator
