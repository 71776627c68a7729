#include "cli/bench/scale.h"

#include <sys/resource.h>

#include "cli/bench/blocking_run.h"
#include "core/error.h"
#include "core/units.h"

namespace farsync::bench {
namespace {

constexpr int kFragments = 3, kTimedCycles = 3;

Seconds cycle(BlockingRun& run) {
  Seconds time{};
  for (int i = 0; i < kFragments; ++i) time += run.step().time;
  return time;
}

}  // namespace

void check_scale(std::int64_t parameters, int ranks) {
  constexpr double kBytesPerParameter = 28;  // Two regions' weights and anchors, and the state.
  constexpr int kSpareDescriptors = 100;
  const double needed = kBytesPerParameter * static_cast<double>(parameters);
  const auto memory = static_cast<double>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    refuse("{} parameters need {} of memory, and this machine has {}: lower --parameters",
           exact_count(parameters), format_bytes(needed), format_bytes(memory));
  }
  if (ranks % kCrowdRegions != 0) refuse("--ranks must be a multiple of {}", kCrowdRegions);
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  if (static_cast<rlim_t>(ranks) + kSpareDescriptors > descriptors.rlim_cur) {
    refuse("{} ranks need a socket each, and a process may open {} files: see `ulimit -Hn`", ranks,
           descriptors.rlim_cur);
  }
}

ModelCost measure_model(std::int64_t parameters, bool with_snapshot) {
  // The snapshot begins one round after the timed cycles.
  const std::string text = fmt::format(
      "sync = {{ every = {0}, fragments = {0}, overlap = 0 }}\ncheckpoint.every = {1}\n"
      "region = [{{ name = 'a' }}, {{ name = 'b' }}]",
      kFragments, (1 + kTimedCycles) * kFragments + 1);
  const Time start = monotonic_now();
  BlockingRun run(parse_run_file(text, "bench"), parameters, nullptr);
  ModelCost cost{parameters, monotonic_now() - start};

  cycle(run);  // The momentum is made in this one.
  std::vector<double> times(kTimedCycles);
  for (double& time : times) time = cycle(run).count();
  cost.sync = Seconds{median(std::move(times))};
  cost.coordinator = run.coordinator();
  cost.rank = run.rank();
  if (with_snapshot) {
    for (int i = 0; i < 2; ++i) cycle(run);
    cost.peak_with_snapshot = run.coordinator().peak;
  }
  return cost;
}

CrowdCost measure_crowd(int ranks) {
  std::string text = "sync = { every = 1, fragments = 1, overlap = 0 }\n";
  for (int i = 0; i < kCrowdRegions; ++i) {
    text += fmt::format("[[region]]\nname = 'r{}'\nnodes = {}\n", i, ranks / kCrowdRegions);
  }
  const RunFile run = parse_run_file(text, "bench");
  Workers workers;
  const Endpoint coordinator = start_coordinator(workers, run, nullptr);
  const int crowd = workers.start("the light ranks", -1, [&](const Channel& channel) {
    channel.send(run_light_ranks(run, coordinator, Step{kCrowdRounds}));
  });
  const auto times = workers.receive<LightTimes>(crowd);
  return {times, coordinator_footprint(workers)};
}

}  // namespace farsync::bench
