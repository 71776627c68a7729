#include "sims/simulate.h"

#include <deque>

#include "core/egress.h"
#include "core/error.h"
#include "core/locations.h"
#include "core/units.h"
#include "core/words.h"
#include "sims/accounts.h"
#include "sims/coordinator_driver.h"
#include "sims/node_driver.h"
#include "sims/parcels.h"
#include "sims/simulated_log.h"

namespace farsync::sims {
namespace {

class Simulation {
 public:
  Simulation(const RunFile& run, const Options& options)
      : options_(options),
        ring_(options.exchange == Exchange::ring),
        run_(ring_ ? as_ring(run) : run),
        costs_(ring_ ? raw_costs_of(run) : costs_of(run, options.measured)),
        route_(ring_ ? make_ring(world_) : make_star(world_)),
        coordinator_(
            world_, *route_, [this] { start(); },
            options.directory ? simulated_log(*options.directory, world_, *route_) : nullptr) {
    // One block for each fragment, and so one chunk.
    const int fragments = run.sync.fragments;
    const auto layout = std::make_shared<const Layout>(
        std::vector<TensorSpec>{{"model", {fragments * kBlockValues}}}, fragments);
    for (int region = 0; region < regions(); ++region) {
      RankDriver& rank =
          ranks_.emplace_back(world_, coordinator_,
                              RankDriver::Options{region, layout, options.steps, seeds_.bits(),
                                                  options.directory.has_value()});
      if (has_failures(run) || !run.events.empty()) {
        nodes_.emplace_back(world_, coordinator_, rank, region);
      } else {
        rank.start({});
      }
    }
  }

  Result run() {
    while (!coordinator_.exited() && clock_.advance()) {
    }
    const Status status = coordinator_.status();
    if (status.state != RunState::finished) {
      fail("the simulated run failed after {}: {}", format_duration(status.elapsed), status.reason);
    }
    return result(status);
  }

 private:
  int regions() const { return static_cast<int>(run_.regions.size()); }

  void start() {
    started_ = clock_.now();
    for (const RegionResult& region : traffic()) joining_usd_ += region.egress_usd;
    for (NodeDriver& nodes : nodes_) nodes.start_failing();
    network_.start_script([this](int region) {
      const std::string reason = fmt::format("an outage lasted for `sync.timeout`, which is {}",
                                             format_duration(run_.sync.timeout));
      ranks_[region].lose_connection(reason);
      nodes_[region].lose_connections(reason);
    });
  }

  // In a ring, a region's downloads are the uploads of the one before it, who pays for them.
  std::vector<RegionResult> traffic(std::int64_t rounds = 0) {
    std::vector<RegionResult> results;
    for (int i = 0; i < regions(); ++i) {
      const Report& report = ranks_[i].report();
      const double reports = ring_ ? 0 : report_bytes(report.elapsed, report.step.number, rounds);
      const double up = network_.up(i).bytes_carried() + reports;
      Line& down = ring_ ? network_.up((i + regions() - 1) % regions()) : network_.down(i);
      results.push_back({run_.regions[i].name, utilization(report.waited, report.elapsed), up,
                         down.bytes_carried(),
                         egress_usd(run_, i, ring_ ? up : up + down.bytes_carried())});
    }
    return results;
  }

  void count_work(Result& result) const {
    Seconds useful{};
    double gpus = 0;
    for (int i = 0; i < regions(); ++i) {
      const RegionSettings& region = run_.regions[i];
      result.training = std::max(result.training, ranks_[i].last_stepped() - *started_);
      useful += region.ranks() * coordinator_.counted(i) * *region.step_time;
      gpus += region.ranks();
      if (nodes_.empty()) continue;
      result.regions[i].restarts = nodes_[i].restarts();
      result.regions[i].gave_up = nodes_[i].gave_up();
    }
    result.useful = std::min(useful / (gpus * result.training), 1.0);
    if (run_.sync.mode == Mode::lockstep) return;
    const Seconds asked = leading_step(run_) * static_cast<double>(options_.steps);
    result.pace = std::min(asked / result.training, 1.0);
  }

  Result result(const Status& status) {
    Result result;
    result.seconds = status.elapsed;
    result.steps = options_.steps;
    result.rounds = status.round.number;
    result.joining = started_->time_since_epoch();
    result.regions = traffic(result.rounds);
    count_work(result);

    Seconds waited{}, elapsed{};
    Delays waits;
    for (int i = 0; i < regions(); ++i) {
      const RegionResult& region = result.regions[i];
      result.wan_bytes += region.bytes_up + (ring_ ? 0 : region.bytes_down);
      result.egress_usd += region.egress_usd;
      waited += ranks_[i].report().waited;
      elapsed += ranks_[i].report().elapsed;
      const Seconds for_failures = ranks_[i].waited_for_failures();
      waits.add(explain(ranks_[i].report().waited - for_failures, ledger_.path(i)));
      waits.add(Cause::failures, i, for_failures);
    }
    result.utilization = utilization(waited, elapsed);
    result.egress_usd_per_day =
        (result.egress_usd - joining_usd_) * Seconds{86'400} / (result.seconds - result.joining);
    result.waits = parts_of(waits, elapsed, run_);
    const Delays round = ledger_.mean_round();
    result.round_time = round.total();
    result.round = parts_of(round, round.total(), run_);
    return result;
  }

  const Options& options_;
  const bool ring_;
  const RunFile run_;
  const Costs costs_;
  Random seeds_{run_.seed};
  Clock clock_;
  Network network_{clock_, run_, seeds_.bits()};
  Ledger ledger_{regions(), run_.sync.fragments};
  const World world_{run_, costs_, clock_, network_, ledger_};
  const std::unique_ptr<Route> route_;
  CoordinatorDriver coordinator_;
  std::deque<RankDriver> ranks_;
  std::deque<NodeDriver> nodes_;  // Only if a region may have to restart.

  std::optional<Time> started_;
  double joining_usd_ = 0;
};

void check_length(const RunFile& run, std::int64_t steps) {
  const double rounds =
      static_cast<double>(steps) * run.sync.fragments / static_cast<double>(run.sync.every);
  if (rounds * static_cast<double>(run.regions.size()) > kMaxRegionRounds) {
    refuse(
        "{} steps are {:.0f} rounds in each of {} regions, and the limit is {:.0f} in all: "
        "simulate fewer steps",
        steps, rounds, run.regions.size(), kMaxRegionRounds);
  }
  if (slowest_step(run) * static_cast<double>(steps) > kMaxDuration) {
    refuse("{} steps of {} take longer than the limit of {}: simulate fewer steps", steps,
           format_duration(slowest_step(run)), format_duration(kMaxDuration));
  }

  // In elastic mode each step is an event, and faster regions make more of them.
  const Seconds duration = leading_step(run) * static_cast<double>(steps);
  double region_steps = 0, restarted_nodes = 0;
  for (int i = 0; i < std::ssize(run.regions); ++i) {
    region_steps += duration / *run.regions[i].step_time;
    if (!has_failures(run)) continue;
    restarted_nodes += duration / time_between_failures(run, i) * run.regions[i].nodes;
  }
  if (run.sync.mode == Mode::elastic && region_steps > kMaxElasticSteps) {
    refuse(
        "the regions would make {:.0f} steps in all, and the limit in elastic mode is {:.0f}: "
        "simulate fewer steps",
        region_steps, kMaxElasticSteps);
  }
  if (restarted_nodes > kMaxRestartedNodes) {
    refuse(
        "failures would restart {:.0f} nodes in all, and the limit is {:.0f}: simulate fewer "
        "steps, or lower `failures.rate`",
        restarted_nodes, kMaxRestartedNodes);
  }
}

// Without a script to play, a run that nothing disturbs soon shows its rate.
Goodput goodput_of(const Result& result, RunFile run, const Options& options) {
  const WholeJob whole = restarting_whole(run, result.training);
  run.failures.rate.reset();
  Options calm{.steps = options.steps, .measured = options.measured};
  if (run.events.empty())
    calm.steps = std::min(calm.steps, std::max(kDefaultSteps, 1000 * run.sync.every));
  const double undisturbed = Simulation(run, calm).run().useful;
  return {whole.failures, std::min(result.useful / undisturbed, 1.0), whole.goodput};
}

}  // namespace

void check_simulable(const RunFile& run) {
  if (!run.model.parameters) {
    refuse(R"(a prediction needs the model's size: under [model], set parameters = "1.3B" or so)");
  }
  for (const RegionSettings& region : run.regions) {
    if (!region.step_time) {
      refuse(R"(a prediction needs the step time of region {}: set step_time = "0.4s" or so, )"
             "there or under [model]",
             region.name);
    }
    if (region.link.rtt) continue;
    const bool region_known = round_trip_between(region.location, region.location).has_value();
    refuse(R"(the location {} is not known, so region {} needs a round trip: set rtt = "100ms" )"
           "or so, there or under [wan]; the known locations are {}",
           in_quotes(region_known ? run.coordinator.location : region.location), region.name,
           listed(known_locations()));
  }
}

Result simulate(const RunFile& run, const Options& options) {
  check_simulable(run);
  check_length(run, options.steps);
  if (options.exchange == Exchange::ring && (has_failures(run) || run.sync.mode == Mode::elastic)) {
    refuse("a ring needs every region in every round: set failures.rate=0 and sync.mode=lockstep");
  }
  Result result = Simulation(run, options).run();
  result.every_step = every_step(run, options.steps);
  if (has_failures(run)) result.goodput = goodput_of(result, run, options);
  return result;
}

}  // namespace farsync::sims
