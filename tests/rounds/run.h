// A simulated run for a test to tell one story in. The auditor watches it, as in a seeded one.
#pragma once

#include <fmt/ranges.h>

#include "sims/faults/world.h"
#include "tests/support/checks.h"

namespace farsync::test {

namespace c = coordinator;
using namespace sims::faults;
using Ending = Process::Ending;

constexpr SyncSettings kSync{.every = 6, .fragments = 2, .overlap = 2, .timeout = 10s};

struct Region {
  Trainer trainer;
  int ranks = 1;  // Started by hand at once.
  int nodes = 0;  // Instead, each with that many ranks.
  bool absent = false;
};

// The regions are named r0, r1... FARSYNC_TRANSCRIPT=1 prints all that happens.
class Run : public World {
 public:
  Run(const SyncSettings& sync, const std::vector<Region>& regions, Options options = {})
      : Run(RunFile{.sync = sync}, regions, std::move(options)) {}

  Run(RunFile file, const std::vector<Region>& regions, Options options = {})
      : World(named(std::move(file)), transcribed(std::move(options))) {
    for (const Region& each : regions)
      add_region(each.trainer, std::max(each.nodes, 1), each.ranks);
    host.event_log = [this](const events::Entry& entry) { logged.push_back(entry); };
    start_coordinator();
    for (Site& site : sites) {
      const Region& region = regions[site.index];
      if (region.absent) continue;
      if (region.nodes == 0) machines.push_back(&start_by_hand(site, region.ranks));
      for (int node = 0; node < region.nodes; ++node) machines.push_back(&start_node(site, node));
    }
  }

  Status status() { return coordinator().status(); }
  bool is(int region, RegionState state) { return status().regions.at(region).state == state; }
  RankProcess& rank(int region, int address = 0) { return *sites[region].ranks.at(address); }
  const RoundClosed& round(std::int64_t number) { return auditor.rounds.at(Round{number}); }
  std::string said() const { return fmt::format("{}", fmt::join(auditor.announcements, "\n")); }
  std::string diary(int region, int address = 0) {
    return fmt::format("{}", fmt::join(rank(region, address).diary(), "; "));
  }

  // These say how long it took.
  Seconds until(const std::function<bool()>& condition, Seconds limit = 1000s) {
    const Time start = now();
    const bool came = run_until(condition, limit);
    REQUIRE_MESSAGE(came, status().reason);
    return now() - start;
  }
  Seconds until_round(std::int64_t number) {
    return until([&] { return auditor.rounds.contains(Round{number}); });
  }
  Seconds until(int region, RegionState state) {
    return until([&] { return is(region, state); });
  }

  // Returns once the ranks have gone too.
  void end_as(RunState state) {
    until([&] { return !coordinator().alive(); }, 10'000s);
    REQUIRE_MESSAGE(status().state == state, status().reason);
    pass(10s);
  }

  // All the regions but that one must have the last anchor.
  void finish(int without = -1) {
    end_as(RunState::finished);
    for (int i = 0; i < std::ssize(sites); ++i) {
      CHECK((status().regions[i].digest == status().digest) == (i != without));
    }
  }

  void check_all_work_counts() { auditor.check_samples(host.run.sync.fragments, true); }

  std::vector<Supervisor*> machines;
  std::vector<events::Entry> logged;

 private:
  static RunFile named(RunFile file) {
    file.name = "test";
    file.coordinator.location = "r0";
    return file;
  }

  static Options transcribed(Options options) {
    if (std::getenv("FARSYNC_TRANSCRIPT") != nullptr) {
      options.transcript = [](std::string_view line) { fmt::print("{}\n", line); };
    }
    return options;
  }
};

}  // namespace farsync::test
