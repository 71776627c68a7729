// Plays a region's nodes. They say how they stand, and start or end its ranks as the coordinator
// tells them, so what follows a failure is the real coordinator's choice.
#pragma once

#include "sims/failures.h"
#include "sims/rank_driver.h"

namespace farsync::sims {

class NodeDriver {
 public:
  NodeDriver(const World& world, CoordinatorDriver& coordinator, RankDriver& rank, int region);

  // Its failures count from now.
  void start_failing();

  void lose_connections(const std::string& reason);  // To silence, until the link is back.

  int restarts() const { return restarts_; }
  bool gave_up() const { return gave_up_; }

 private:
  struct Node {
    PeerId peer{};
    Enlist state;
  };

  void enlist();
  void receive(Node& node, const Message& message);
  void await_failure();
  void crash(Node& node);
  void end_ranks();
  void report_end(Node& node);

  const World world_;
  CoordinatorDriver& coordinator_;
  RankDriver& rank_;
  const int region_;
  std::vector<Node> nodes_;
  std::optional<Failures> failures_;
  Time origin_;
  int restarts_ = 0;
  bool connected_ = false, gave_up_ = false;
};

}  // namespace farsync::sims
