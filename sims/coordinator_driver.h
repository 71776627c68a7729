// Drives the coordinator's state machine with sizes alone, and plays its connections.
#pragma once

#include <deque>
#include <optional>

#include "rounds/coordinator_machine.h"
#include "rounds/observer.h"
#include "sims/route.h"

namespace farsync::sims {

class CoordinatorDriver {
 public:
  using Deliver = std::function<void(Message&& message)>;
  using Log = std::function<void(const events::Entry&)>;

  // `on_start` is called as the first Start reaches its region. `log` may be empty.
  CoordinatorDriver(const World& world, Route& route, Task on_start, Log log);

  // `deliver` is called as each message reaches that peer, until it hangs up.
  PeerId connect(int region, Role role, Deliver deliver);
  void post(PeerId from, Message&& message) { carry(from, std::move(message), /*up=*/true); }
  void receive(PeerId from, Message&& message);  // As `post`, but it takes no time.
  void hang_up(PeerId peer, const std::string& reason, bool silent = false);

  bool exited() const { return exited_; }
  Status status() const { return machine_.status(world_.clock.now()); }

  // A region's samples that have reached the anchor, in the mean fragment.
  double counted(int region) const { return counted_[region] / world_.run.sync.fragments; }

 private:
  struct Connection {
    Peer peer;
    int region;
    Deliver deliver;
    bool dismissed = false, hung_up = false;
  };

  struct Letter {
    PeerId peer{};
    bool up = false;
    Message message;
  };

  Connection& connection(PeerId peer) { return connections_[static_cast<std::size_t>(peer)]; }
  void handle(coordinator::Event&& event);
  void carry(PeerId peer, Message&& message, bool up);
  void arrive(Letter& letter);
  void watch_quorum();

  void perform(const coordinator::WakeAt& effect);
  void perform(coordinator::Send& effect) { carry(effect.peer, std::move(effect.message), false); }
  void perform(coordinator::Dismiss& effect);
  void perform(const coordinator::Load& effect);
  void perform(const coordinator::SendAnchor& effect);
  void perform(const coordinator::Unpack& effect);
  void perform(const coordinator::Store& effect);
  void perform(const coordinator::Sync& effect);
  void perform(const coordinator::Merge& effect);
  void perform(const coordinator::TakeSnapshot& /*effect*/) {
    handle(coordinator::SnapshotTaken{});
  }
  void perform(const coordinator::Exit& /*effect*/) { exited_ = true; }

  // With no tensors and no user, these have nothing to do.
  void perform(const coordinator::Prepare& /*effect*/) {}
  void perform(const coordinator::Publish& /*effect*/) {}
  void perform(const coordinator::Announce& /*effect*/) {}

  const World world_;
  Route& route_;
  const Task on_start_;
  coordinator::Machine machine_;
  std::optional<coordinator::Observer> observer_;
  std::deque<Connection> connections_;

  // Messages on their way. Each place is used again and again, since a run has millions.
  std::deque<Letter> letters_;
  std::vector<Letter*> free_letters_;

  Time wake_;
  Round synced_;
  std::vector<double> counted_;
  bool started_ = false, exited_ = false;
};

}  // namespace farsync::sims
