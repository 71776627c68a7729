#include "sims/node_driver.h"

namespace farsync::sims {

NodeDriver::NodeDriver(const World& world, CoordinatorDriver& coordinator, RankDriver& rank,
                       int region)
    : world_(world),
      coordinator_(coordinator),
      rank_(rank),
      region_(region),
      nodes_(world.run.regions[region].nodes) {
  for (Node& node : nodes_) node.state.host = fmt::format("node-{}", &node - nodes_.data());
  enlist();
}

void NodeDriver::enlist() {
  connected_ = true;
  for (Node& node : nodes_) {
    node.peer = coordinator_.connect(region_, Role::node,
                                     [this, &node](Message&& message) { receive(node, message); });
    coordinator_.post(node.peer, node.state);
  }
}

void NodeDriver::lose_connections(const std::string& reason) {
  if (gave_up_ || !std::exchange(connected_, false)) return;
  for (const Node& node : nodes_) coordinator_.hang_up(node.peer, reason, /*silent=*/true);
  world_.clock.at(world_.network.next_contact(region_), [this] { enlist(); });
}

// A region keeps its batch, so its steps take longer on fewer nodes.
void NodeDriver::receive(Node& node, const Message& message) {
  if (const auto* placed = std::get_if<Placement>(&message)) {
    node.state = {node.state.host, 0, placed->incarnation, placed->node, placed->nodes, true};
    if (placed->node > 0) return;
    restarts_ = static_cast<int>(placed->incarnation - 1);
    rank_.start({placed->incarnation, restarts_ > 0 ? *world_.run.failures.restart : Seconds{},
                 static_cast<double>(nodes_.size()) / placed->nodes, [this] { end_ranks(); }});
  } else if (std::holds_alternative<Recall>(message)) {
    if (node.state.running) end_ranks();
  } else if (std::holds_alternative<Failure>(message)) {
    gave_up_ = true;
  }
}

void NodeDriver::start_failing() {
  if (!has_failures(world_.run)) return;
  origin_ = world_.clock.now();
  failures_.emplace(world_.run, region_);
  await_failure();
}

void NodeDriver::await_failure() {
  const Failures::Each failure = failures_->next();
  world_.clock.at(origin_ + failure.time, [this, node = failure.node] {
    if (nodes_[node].state.running) crash(nodes_[node]);
    if (!gave_up_) await_failure();
  });
}

void NodeDriver::crash(Node& node) {
  node.state.crashed = true;
  node.state.failure = node.state.host + " failed";
  report_end(node);
  end_ranks();
}

void NodeDriver::end_ranks() {
  rank_.kill();
  for (Node& node : nodes_) report_end(node);
}

void NodeDriver::report_end(Node& node) {
  if (std::exchange(node.state.running, false)) coordinator_.post(node.peer, node.state);
}

}  // namespace farsync::sims
