#include "cli/chaos.h"

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "launch/children.h"

namespace farsync::cli {
namespace {

enum class Victim { rank, region, coordinator };

struct Act {
  Victim victim;
  double at;  // As a share of the run.
};

constexpr Act kActs[] = {{Victim::rank, 0.15}, {Victim::region, 0.4}, {Victim::coordinator, 0.65}};

bool is_whole(const Status& status) {
  return std::ranges::all_of(
      status.regions, [](const RegionStatus& region) { return region.state == RegionState::live; });
}

}  // namespace

void Chaos::on_status(const Status& status, const LocalProcesses& processes) {
  if (!is_whole(status)) return;
  if (current_) {
    follow(status);
  } else if (past_.size() < std::size(kActs) &&
             static_cast<double>(status.step.number) >=
                 kActs[past_.size()].at * static_cast<double>(steps_)) {
    strike(status, processes);
  }
}

void Chaos::strike(const Status& status, const LocalProcesses& processes) {
  Fault fault{"the coordinator", std::nullopt, monotonic_now(), status};
  std::vector<pid_t> pids{processes.coordinator};
  if (const Victim victim = kActs[past_.size()].victim; victim != Victim::coordinator) {
    fault.region = victim == Victim::rank ? status.regions.size() - 1 : 0;
    const std::string& name = status.regions[*fault.region].name;
    fault.victim = fmt::format("{} of region {}", victim == Victim::rank ? "a rank" : "all", name);
    pids = processes.nodes.at(name);  // Their ranks die with them.
    if (victim == Victim::rank && !pids.empty()) {
      const std::set<pid_t> ranks = children_of(pids.back());
      pids.assign(ranks.begin(), std::next(ranks.begin(), ranks.empty() ? 0 : 1));
    }
  }
  if (pids.empty() || pids.front() == 0) return;
  console_.note(fmt::format("[chaos] step {}: killing {} with SIGKILL", status.step, fault.victim));
  for (const pid_t pid : pids) ::kill(pid, SIGKILL);
  current_ = std::move(fault);
}

// A status may have left the coordinator before the blow, so each test looks for news of it.
void Chaos::follow(const Status& status) {
  const Status& before = current_->before;
  const std::optional<std::size_t> region = current_->region;
  if (region ? status.regions[*region].rejoins == before.regions[*region].rejoins
             : status.round <= before.round) {
    return;
  }
  current_->recovery = monotonic_now() - current_->when;
  console_.note(fmt::format("[chaos] step {}: {:.1f} s later {}", status.step,
                            current_->recovery.count(),
                            region ? fmt::format("region {} is live again, with the run's weights",
                                                 status.regions[*region].name)
                                   : "another has replayed the log, and rounds go on"));
  past_.push_back(*std::exchange(current_, std::nullopt));
}

Json Chaos::to_json() const {
  Json faults = Json::array();
  for (const Fault& fault : past_) {
    faults.push_back({{"killed", fault.victim},
                      {"step", fault.before.step.number},
                      {"recovery_seconds", fault.recovery.count()}});
  }
  return faults;
}

std::string Chaos::summary(const Status& last) const {
  std::string text;
  for (const Fault& fault : past_) {
    text += fmt::format("Killed {} at step {}: back within {:.1f} s.\n", fault.victim,
                        fault.before.step, fault.recovery.count());
  }
  if (past_.size() < std::size(kActs)) {
    text += fmt::format("The run had time for {} of {} recoveries: give it more --steps.\n",
                        past_.size(), std::size(kActs));
  }
  const auto agreeing = std::ranges::count(last.regions, last.digest, &RegionStatus::digest);
  return text + fmt::format("{} of {} regions ended with the coordinator's digest, {}.\n", agreeing,
                            last.regions.size(), to_hex(last.digest.value_or(0)));
}

}  // namespace farsync::cli
