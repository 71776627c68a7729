#include "cli/bench/blocking_run.h"

#include <algorithm>

#include "coordinator/coordinator.h"
#include "coordinator/heap.h"
#include "core/random.h"
#include "region_agent/rank_agent.h"
#include "wan/credentials.h"

namespace farsync::bench {
namespace {

enum class Task : std::uint8_t { train, sync, weigh };

struct Order {
  Task task = Task::weigh;
  Seconds idle{};
};

// Drawing a Gaussian for each weight would take longer than a round. So each chunk's worth of them
// gets a stretch of one table, from a place of its own.
class Noise {
 public:
  explicit Noise(std::uint64_t seed) : random_(seed), table_(2 * kStretch) {
    for (float& value : table_) value = static_cast<float>(random_.gaussian());
  }

  void add_to(std::span<float> weights) {
    for (std::size_t begin = 0; begin < weights.size(); begin += kStretch) {
      const float* noise = &table_[random_.below(kStretch)];
      for (float& weight : weights.subspan(begin, std::min(kStretch, weights.size() - begin))) {
        weight += *noise++;
      }
    }
  }

 private:
  static constexpr std::size_t kStretch = kMaxChunkBlocks * kBlockValues;

  Random random_;
  std::vector<float> table_;
};

void train(const Channel& channel, const RankAgent::Options& options, std::int64_t parameters) {
  std::vector<float> weights(parameters);
  RankAgent agent(options);
  Noise noise(agent.seed(0, 0));
  agent.add({{"weights", {parameters}}, {{0}, {parameters}}, {weights.data(), parameters}, {1}});
  agent.join({});
  channel.send(true);

  for (Traffic before = agent.figures().traffic;;) {
    const auto [task, idle] = channel.receive<Order>();
    if (task == Task::train) {
      noise.add_to(weights);
      channel.send(true);
    } else if (task == Task::sync) {
      std::this_thread::sleep_for(idle);
      const Time start = monotonic_now();
      agent.advance(1);
      const Seconds time = monotonic_now() - start;
      const Session::Figures figures = agent.figures();
      channel.send(BlockingRun::Lap{time, static_cast<std::int64_t>(figures.traffic.up - before.up),
                                    static_cast<std::int64_t>(figures.traffic.down - before.down),
                                    figures.streams});
      before = figures.traffic;
    } else {
      const auto own = static_cast<double>(std::span(weights).size_bytes());
      const Footprint all = own_footprint();
      channel.send(Footprint{all.held - own, all.peak - own, all.cpu_seconds});
    }
  }
}

void coordinate(const Channel& channel, const Coordinator::Options& options) {
  keep_freed_memory();
  Coordinator coordinator(options);
  channel.send(coordinator.endpoint().port);
  std::thread([&channel] {
    while (channel.receive<bool>()) channel.send(own_footprint());
  }).detach();
  const Status status = coordinator.run();
  if (status.state != RunState::finished) fail("{}", status.reason);
}

}  // namespace

Endpoint start_coordinator(Workers& workers, const RunFile& run, const Testbed* testbed,
                           const Security& security) {
  const std::string host = testbed ? Testbed::address(Testbed::kCoordinator) : "127.0.0.1";
  const auto announce = [](const std::string& text, bool warning) {
    if (warning) fmt::print(stderr, "warning: {}\n", text);
  };
  const Coordinator::Options options{
      run, workers.directory() / "run", {host, 0}, security, announce};
  const int worker =
      workers.start("the coordinator", testbed ? testbed->network(Testbed::kCoordinator) : -1,
                    [&](const Channel& channel) { coordinate(channel, options); });
  return {host, workers.receive<decltype(Endpoint::port)>(worker)};
}

Footprint coordinator_footprint(const Workers& workers) {
  workers.send(0, true);
  return workers.receive<Footprint>(0);
}

BlockingRun::BlockingRun(const RunFile& run, std::int64_t parameters, const Testbed* testbed,
                         bool tls)
    : regions_(static_cast<int>(run.regions.size())) {
  std::vector<std::string> names(regions_);
  std::ranges::transform(run.regions, names.begin(), &RegionSettings::name);
  const std::filesystem::path credentials = workers_.directory() / "credentials";
  if (tls) make_credentials(credentials, names);
  const auto security_of = [&](const Identity& holder) {
    return tls ? Security{credentials_of(credentials, holder)} : Security{.insecure = true};
  };

  const Endpoint coordinator =
      start_coordinator(workers_, run, testbed, security_of({Identity::Kind::coordinator}));
  for (int region = 0; region < regions_; ++region) {
    const RankAgent::Options options{coordinator, names[region],
                                     security_of({Identity::Kind::region, names[region]})};
    workers_.start("region " + options.region, testbed ? testbed->network(region) : -1,
                   [&](const Channel& channel) { train(channel, options, parameters); });
  }
  for (int worker = 1; worker <= regions_; ++worker) workers_.receive<bool>(worker);
}

BlockingRun::Lap BlockingRun::step(Seconds idle) {
  for (int worker = 1; worker <= regions_; ++worker) workers_.send(worker, Order{Task::train});
  for (int worker = 1; worker <= regions_; ++worker) workers_.receive<bool>(worker);
  for (int worker = 1; worker <= regions_; ++worker) workers_.send(worker, Order{Task::sync, idle});
  std::vector<Lap> laps;
  for (int worker = 1; worker <= regions_; ++worker) laps.push_back(workers_.receive<Lap>(worker));
  return std::ranges::max(laps, {}, &Lap::time);
}

Footprint BlockingRun::rank() const {
  workers_.send(1, Order{Task::weigh});
  return workers_.receive<Footprint>(1);
}

}  // namespace farsync::bench
