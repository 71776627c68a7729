#include "sims/faults/world.h"

namespace farsync::sims::faults {
namespace {

constexpr Seconds kBeat{0.5};

class Operator final : public Process {
 public:
  Operator(Stage& stage, Network& network, Route& route, Message order)
      : Process(stage, "operator"),
        client_(network, *this, route, {{}, Role::operator_},
                {[this](const Message& message) { hear(message); },
                 [this](const std::string& reason) { hear(Failure{reason}); }}) {
    client_.send(std::move(order));
  }

  std::string answer;

 private:
  void hear(const Message& message) {
    const auto take = [this](const auto& body) {
      if constexpr (requires { body.text; }) answer = body.text;
      if constexpr (requires { body.reason; }) answer = body.reason;
    };
    std::visit(take, message);
    end(Ending::ok);
  }

  void on_end(Ending /*how*/) override { client_.close(); }

  Client client_;
};

}  // namespace

World::World(RunFile run, const Options& options)
    : stage{Random(options.seed), options.transcript},
      network(stage, {run.sync.timeout, options.duplicates, options.framed}),
      host{stage, network, auditor, std::move(run)} {
  host.run.regions.clear();
  beat();
}

Site& World::add_region(const Trainer& trainer, int nodes, int ranks_per_node) {
  const int index = static_cast<int>(sites.size());
  const std::string name = fmt::format("r{}", index);
  host.run.regions.push_back(
      {.name = name, .location = name, .nodes = nodes, .ranks_per_node = ranks_per_node});
  return sites.emplace_back(Site{stage, network, auditor, index, name, trainer});
}

CoordinatorProcess& World::start_coordinator() {
  return *coordinators_.emplace_back(std::make_unique<CoordinatorProcess>(host));
}

Supervisor& World::start_by_hand(Site& site, int ranks) {
  return static_cast<Supervisor&>(*others_.emplace_back(std::make_unique<Launcher>(site, ranks)));
}

Supervisor& World::start_node(Site& site, int machine) {
  return static_cast<Supervisor&>(
      *others_.emplace_back(std::make_unique<NodeProcess>(site, machine)));
}

const std::string& World::order(Message message) {
  others_.push_back(
      std::make_unique<Operator>(stage, network, operators_route_, std::move(message)));
  return static_cast<Operator&>(*others_.back()).answer;
}

void World::beat() {
  network.listen_for_heartbeats();
  for (const Site& site : sites) {
    for (const auto& rank : site.ranks) rank->beat();
  }
  stage.clock.after(kBeat, [this] { beat(); });
}

bool World::run_until(const std::function<bool()>& condition, Seconds limit) {
  const Time deadline = now() + limit;
  while (!condition()) {
    if (now() >= deadline) return false;
    stage.clock.advance();
  }
  return true;
}

void World::pass(Seconds time) {
  bool over = false;
  stage.clock.after(time, [&] { over = true; });
  while (!over) stage.clock.advance();
}

}  // namespace farsync::sims::faults
