#include "sims/faults/supervisors.h"

namespace farsync::sims::faults {
namespace {

constexpr Seconds kLastWords{2}, kGrace{2}, kFarewell{60};

}  // namespace

void Supervisor::start_rank(int rank, int ranks, std::int64_t incarnation) {
  const auto exited = [this](const RankProcess& process, Ending how) {
    after(10ms, [this, &process, how] {
      std::erase(ranks_, &process);
      on_exit(fmt::format("{} has ended: {}", process.name(), process.failure()), how);
    });
  };
  ranks_.push_back(&RankProcess::start(site_, {rank, ranks, incarnation, exited}));
}

void Supervisor::end_ranks() {
  for (RankProcess* rank : ranks_) {
    rank->terminate();
    after(kGrace, [rank] { rank->end(Ending::killed); });
  }
}

void Supervisor::freeze_machine(Seconds duration) {
  freeze(duration);
  for (RankProcess* rank : ranks_) rank->freeze(duration);
}

void Supervisor::on_end(Ending how) {
  site_.network.abandon(*this, how);
  for (RankProcess* rank : ranks_) rank->end(how == Ending::vanished ? how : Ending::killed);
}

// ---- By hand

Launcher::Launcher(Site& site, int ranks) : Supervisor(site, site.name + "/launcher") {
  for (int rank = 0; rank < ranks; ++rank) start_rank(rank, ranks, 0);
}

void Launcher::terminate() {
  for (RankProcess* rank : ranks_) rank->terminate();
}

void Launcher::on_exit(const std::string& what, Ending how) {
  if (how != Ending::ok && failure_.empty()) {
    failure_ = what;
    after(kLastWords, [this] { end_ranks(); });
  }
  if (ranks_.empty()) end(failure_.empty() ? Ending::ok : Ending::failed);
}

// ---- Nodes

NodeProcess::NodeProcess(Site& site, int machine)
    : Supervisor(site, fmt::format("{}/node{}", site.name, machine)),
      client_(site.network, *this, site.route, {{}, Role::node, site.name},
              {[this](const Message& message) { receive(message); },
               [this](const std::string& /*reason*/) {
                 connected_ = false;
                 lose_patience_after(wait_);
                 stop_if_over();
               },
               [this] {
                 connected_ = true;
                 ++connections_;
                 client_.send(state_);
               }}),
      state_{name()} {
  client_.send(state_);
}

void NodeProcess::receive(const Message& message) {
  if (const auto* placement = std::get_if<Placement>(&message)) {
    if (!state_.running && !judged_) start_ranks(*placement);
  } else if (const auto* order = std::get_if<Recall>(&message)) {
    recall(order->reason.empty() ? 0s : kLastWords);
  } else {
    if (const auto* failure = std::get_if<Failure>(&message)) {
      failure_ = failure->reason;
      recall(kLastWords);
    }
    judge();
  }
}

void NodeProcess::start_ranks(const Placement& placement) {
  state_ = {name(), 0,     placement.incarnation, placement.node, placement.nodes, true,
            "",     false, state_.leaving};
  wait_ = placement.wait;
  recalled_ = terminating_ = false;
  for (int local = 0; local < placement.ranks_per_node; ++local) {
    start_rank(placement.node * placement.ranks_per_node + local,
               placement.nodes * placement.ranks_per_node, placement.incarnation);
  }
  client_.send(state_);
}

void NodeProcess::recall(Seconds delay) {
  if (!state_.running || std::exchange(recalled_, true)) return;
  after(delay, [this, incarnation = state_.incarnation] {
    if (state_.incarnation != incarnation) return;
    terminating_ = true;
    end_ranks();
  });
}

void NodeProcess::on_exit(const std::string& what, Ending how) {
  if (!terminating_) {
    if (state_.failure.empty()) state_.failure = what;
    state_.crashed |= how >= Ending::killed;
    if (how != Ending::ok) recall(kLastWords);
  }
  state_.running = !ranks_.empty();
  client_.send(state_);
  stop_if_over();
}

void NodeProcess::terminate() {
  run([this] {
    state_.leaving = true;
    client_.send(state_);
    if (!connected_ && !judged_) {
      for (RankProcess* rank : ranks_) rank->terminate();
    }
    stop_if_over();
  });
}

void NodeProcess::lose_patience_after(Seconds wait) {
  after(wait, [this, connections = connections_] {
    if (connections_ == connections) judge();
  });
}

void NodeProcess::judge() {
  judged_ = true;
  client_.close();
  after(wait_, [this] { recall(0s); });
  stop_if_over();
}

void NodeProcess::stop_if_over() {
  if (!ranks_.empty()) return;
  if (judged_ || state_.leaving) {
    client_.close();
    end(failure_.empty() ? Ending::ok : Ending::failed);
  } else if (!connected_ && state_.incarnation > 0 && !recalled_) {
    lose_patience_after(std::min(wait_, kFarewell));
  }
}

}  // namespace farsync::sims::faults
