#include "cli/bench_sync_commands.h"

#include <nlohmann/json.hpp>

#include "cli/bench/collectives.h"
#include "cli/bench/scale.h"
#include "cli/bench/wan.h"
#include "core/error.h"
#include "core/units.h"

namespace farsync::cli {
namespace {

Json json_of(const bench::Footprint& footprint) {
  return {{"held_bytes", footprint.held},
          {"peak_bytes", footprint.peak},
          {"cpu_seconds", footprint.cpu_seconds}};
}

void add_models(std::int64_t parameters, Console& console, Json& object, std::string& text) {
  const std::int64_t tenth = (parameters + 9) / 10;
  console.note(fmt::format("{} parameters, then {}", exact_count(tenth), exact_count(parameters)));
  const bench::ModelCost small = bench::measure_model(tenth, true);
  const bench::ModelCost large = bench::measure_model(parameters, false);

  text += fmt::format("{:<34} {:>9} {:>9} {:>7} {:>23}\n", "parameters", exact_count(tenth),
                      exact_count(parameters), "growth", "bytes a parameter more");
  const auto time = [&](std::string_view what, Seconds from, Seconds to) {
    text += fmt::format("{:<34} {:>9} {:>9} {:>6.1f}×\n", what, format_duration(from),
                        format_duration(to), to / from);
  };
  const auto memory = [&](std::string_view what, double from, double to) {
    text += fmt::format("{:<34} {:>9} {:>9} {:>6.1f}× {:>23.2f}\n", what, format_bytes(from),
                        format_bytes(to), to / from,
                        (to - from) / static_cast<double>(parameters - tenth));
  };
  time("joining", small.join, large.join);
  time("a blocking round of each fragment", small.sync, large.sync);
  memory("the coordinator, between rounds", small.coordinator.held, large.coordinator.held);
  memory("  at its peak", small.coordinator.peak, large.coordinator.peak);
  text += fmt::format("{:<34} {:>9}\n", "  with a snapshot under way",
                      format_bytes(*small.peak_with_snapshot));
  memory("a rank's agent, between rounds", small.rank.held, large.rank.held);
  memory("  at its peak", small.rank.peak, large.rank.peak);

  for (const bench::ModelCost& cost : {small, large}) {
    object["models"].push_back({{"parameters", cost.parameters},
                                {"join_seconds", cost.join.count()},
                                {"sync_seconds", cost.sync.count()},
                                {"coordinator", json_of(cost.coordinator)},
                                {"rank", json_of(cost.rank)}});
  }
  object["models"][0]["coordinator"]["peak_bytes_with_snapshot"] = *small.peak_with_snapshot;
}

void add_crowd(int ranks, Console& console, Json& object, std::string& text) {
  console.note(fmt::format("{} light ranks", ranks));
  const auto [times, coordinator] = bench::measure_crowd(ranks);
  text += fmt::format(
      "{}{} light ranks in {} regions joined in {}, and finished {} rounds {} later\n"
      "the coordinator took {} at its peak, and {} of processor time\n",
      text.empty() ? "" : "\n", ranks, bench::kCrowdRegions, format_duration(times.joined),
      bench::kCrowdRounds, format_duration(times.finished - times.joined),
      format_bytes(coordinator.peak), format_duration(Seconds{coordinator.cpu_seconds}));
  object["crowd"] = {{"ranks", ranks},
                     {"regions", bench::kCrowdRegions},
                     {"rounds", bench::kCrowdRounds},
                     {"join_seconds", times.joined.count()},
                     {"rounds_seconds", (times.finished - times.joined).count()},
                     {"coordinator", json_of(coordinator)}};
}

}  // namespace

void bench_collectives(Console& console, const BenchArguments& arguments) {
  constexpr double kMostBytes = 4.0 * (1 << 30);
  const double largest = parse_bytes(arguments.largest);
  if (largest < bench::kSmallestAllReduce || largest > kMostBytes) {
    refuse("--largest must be from 4KiB to 4GiB");
  }
  std::vector<bench::PeerResult> results = bench::measure_collectives(
      static_cast<std::int64_t>(largest), arguments.rounds, arguments.peers);
  std::ranges::stable_sort(results, {}, &bench::PeerResult::values);

  std::string text = fmt::format("an all-reduce of fp32 on 2 ranks\n\n{:>8} {:>13} {:>9}\n", "KiB",
                                 "microseconds", "of ours");
  Json rows = Json::array();
  Seconds ours{};
  for (const auto& [name, values, time] : results) {
    if (name == "farsync") ours = time;
    const std::int64_t bytes = values * std::int64_t{sizeof(float)};
    text += fmt::format("{:>8} {:>13.1f} {:>8.2f}×  {}\n", bytes >> 10, 1e6 * time.count(),
                        time / ours, printable(name));
    rows.push_back(
        {{"name", name}, {"bytes", bytes}, {"seconds", time.count()}, {"ratio", time / ours}});
  }
  console.result({{"all_reduce", rows}}, text);
}

void bench_wan(Console& console, const BenchArguments& arguments) {
  const bench::WanOptions options{parse_count(arguments.values),
                                  arguments.rounds,
                                  parse_duration(arguments.idle),
                                  arguments.overrides,
                                  arguments.peers,
                                  [&](const std::string& line) { console.note(printable(line)); },
                                  arguments.tls};
  const auto [run, sync, floors, peers, with_tls] = bench::measure_wan(options);
  const bench::WanResults::Attempt& floor = floors.front();
  const auto bits = [&](std::int64_t bytes) {
    return 8 * static_cast<double>(bytes) / static_cast<double>(options.values);
  };

  std::string text = fmt::format(
      "a blocking {} sync of {} values, 2 regions at {} and {}{}\n"
      "{:.2f} bits a value up and {:.2f} down, with headers\n\n"
      "{:>8.3f} s  farsync, {} streams: {:.2f}× its floor\n"
      "{:>8.3f} s  the floor: bare TCP, {} streams, {}\n",
      name_of(run.sync.codec), options.values, format_duration(*run.wan.rtt),
      format_bandwidth(*run.wan.bits_per_second),
      options.idle > Seconds{} ? ", after " + format_duration(options.idle) + " idle" : "",
      bits(sync.bytes_up), bits(sync.bytes_down), sync.time.count(), sync.streams,
      sync.time / floor.time, floor.time.count(), floor.streams, name_of(floor.congestion));
  Json object = {{"values", options.values},
                 {"codec", name_of(run.sync.codec)},
                 {"seconds", sync.time.count()},
                 {"streams", sync.streams},
                 {"bits_per_value_up", bits(sync.bytes_up)},
                 {"bits_per_value_down", bits(sync.bytes_down)},
                 {"floor_seconds", floor.time.count()},
                 {"floor_ratio", sync.time / floor.time},
                 {"floors", Json::array()},
                 {"peers", Json::array()}};
  for (const auto& [streams, congestion, time] : floors) {
    object["floors"].push_back(
        {{"streams", streams}, {"congestion", name_of(congestion)}, {"seconds", time.count()}});
  }
  if (with_tls) {
    text += fmt::format("{:>8.3f} s  farsync with TLS, {} streams: {:.2f}× its time without\n",
                        with_tls->time.count(), with_tls->streams, with_tls->time / sync.time);
    object["tls"] = {{"seconds", with_tls->time.count()},
                     {"streams", with_tls->streams},
                     {"ratio", with_tls->time / sync.time}};
  }
  for (const bench::PeerResult& peer : peers) {
    text += fmt::format("{:>8.3f} s  {}: {:.2f}× farsync's time\n", peer.time.count(),
                        printable(peer.name), peer.time / sync.time);
    object["peers"].push_back(
        {{"name", peer.name}, {"seconds", peer.time.count()}, {"ratio", peer.time / sync.time}});
  }
  console.result(object, text);
}

void bench_scale(Console& console, const BenchArguments& arguments) {
  const std::int64_t parameters = parse_count(arguments.parameters);
  if (parameters != 0 && parameters < 10) refuse("--parameters must be 0, or 10 or more");
  if (parameters == 0 && arguments.ranks == 0) refuse("--parameters and --ranks are both 0");
  bench::check_scale(parameters, arguments.ranks);
  Json object = Json::object();
  std::string text;
  if (parameters > 0) add_models(parameters, console, object, text);
  if (arguments.ranks > 0) add_crowd(arguments.ranks, console, object, text);
  console.result(object, text);
}

}  // namespace farsync::cli
