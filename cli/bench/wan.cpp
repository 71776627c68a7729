#include "cli/bench/wan.h"

#include <algorithm>

#include "cli/bench/floor.h"
#include "core/error.h"
#include "core/units.h"

namespace farsync::bench {
namespace {

constexpr std::int64_t kMaxValues = std::int64_t{1} << 30;

constexpr std::string_view kRunFile = R"(
sync = { every = 1, fragments = 1, overlap = 0 }
wan = { rtt = "100ms", bandwidth = "1Gbit/s" }
checkpoint.every = "24h"
region = [{ name = "a" }, { name = "b" }]
)";

RunFile run_for(const WanOptions& options) {
  if (options.values < 1 || options.values > kMaxValues) {
    refuse("--values must be from 1 to {}", kMaxValues);
  }
  RunFile run = parse_run_file(kRunFile, "bench", options.overrides);
  if (run.sync.every != 1 || run.sync.mode != Mode::lockstep) {
    refuse("each step of `bench wan` waits for a round, so `sync.every` and `sync.mode` are fixed");
  }
  const auto jitters = [](const RegionSettings& region) { return region.link.jitter > Seconds{}; };
  if (!run.events.empty() || std::ranges::any_of(run.regions, jitters)) {
    refuse("the links of `bench wan` have `rtt`, `bandwidth` and `loss`, but no jitter or events");
  }
  return run;
}

// TCP takes some tens of round trips to find a link's rate, and the first round is never timed.
Seconds median_time(const WanOptions& options, Seconds rtt,
                    const std::function<Seconds(Seconds idle)>& round) {
  constexpr int kWarmRoundTrips = 40;
  for (Seconds warm = round({}); warm < kWarmRoundTrips * rtt;) warm += round({});
  std::vector<double> times(options.rounds);
  for (double& time : times) time = round(options.idle).count();
  return Seconds{median(std::move(times))};
}

// No number of streams can gain much on a floor that is this close to the link's own limit.
bool is_unbeatable(Seconds floor, const BlockingRun::Lap& sync, const Link& link) {
  constexpr double kCloseEnough = 1.04;
  const auto bits = static_cast<double>(8 * (sync.bytes_up + sync.bytes_down));
  return floor < kCloseEnough * (*link.rtt + Seconds{bits / *link.bits_per_second});
}

}  // namespace

WanResults measure_wan(const WanOptions& options) {
  WanResults results{run_for(options)};
  const Testbed testbed(results.run);
  const Seconds rtt = *results.run.wan.rtt;
  const auto note = [&](const std::string& who, Seconds time) {
    options.progress(fmt::format("{}: {}", who, format_duration(time)));
  };

  const auto measure = [&](bool tls) {
    BlockingRun run(results.run, options.values, &testbed, tls);
    BlockingRun::Lap lap;
    lap.time = median_time(options, rtt, [&](Seconds idle) {
      lap = run.step(idle);
      return lap.time;
    });
    note(fmt::format("farsync{}, {} streams", tls ? " with TLS" : "", lap.streams), lap.time);
    return lap;
  };
  results.sync = measure(false);
  if (options.tls) results.with_tls = measure(true);

  const int needed = streams_for(*results.run.wan.bits_per_second, rtt);
  for (const int sixths : {6, 8, 5, 12, 4, 24}) {
    const int streams = (sixths * needed + 5) / 6;
    for (const Congestion congestion : {Congestion::bbr, Congestion::cubic}) {
      const auto settles_it = [&](const WanResults::Attempt& earlier) {
        return (earlier.streams == streams && earlier.congestion == congestion) ||
               is_unbeatable(earlier.time, results.sync, results.run.wan);
      };
      if (!is_available(congestion) || std::ranges::any_of(results.floors, settles_it)) continue;
      Floor floor(testbed, {results.sync.bytes_up, results.sync.bytes_down, streams, congestion});
      const Seconds time =
          median_time(options, rtt, [&](Seconds idle) { return floor.round(idle); });
      results.floors.push_back({streams, congestion, time});
      note(fmt::format("bare TCP, {} streams, {}", streams, name_of(congestion)), time);
    }
  }
  if (results.floors.empty()) fail("this kernel offers neither BBR nor CUBIC");
  std::ranges::sort(results.floors, {}, &WanResults::Attempt::time);

  for (const std::string& command : options.peers) {
    for (PeerResult& result :
         run_peer(command, {{options.values}, options.rounds, options.idle, &testbed})) {
      note(result.name, result.time);
      results.peers.push_back(std::move(result));
    }
  }
  return results;
}

}  // namespace farsync::bench
