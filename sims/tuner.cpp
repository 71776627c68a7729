#include "sims/tuner.h"

#include <future>

#include "core/locations.h"
#include "core/units.h"
#include "sims/remedies.h"

namespace farsync::sims {
namespace {

constexpr double kNoticeable = 0.01;  // A share of the utilization, or of the cost.

// A round trip that was given or measured holds only for the coordinator where it is.
bool can_move_coordinator(const RunFile& run) {
  return !run.wan.rtt && std::ranges::all_of(run.regions, [&](const RegionSettings& region) {
    return region.link.rtt == round_trip_between(region.location, run.coordinator.location);
  });
}

RunFile with_coordinator_in(RunFile run, std::string_view location) {
  run.coordinator.location = location;
  for (RegionSettings& region : run.regions) {
    region.link.rtt = round_trip_between(region.location, location);
  }
  return run;
}

// 1, 2, 5, 10, 20 and so on.
double round_figure(std::int64_t index) {
  constexpr double kDigits[] = {1, 2, 5};
  const std::int64_t zeros = index / 3;
  return kDigits[index % 3] * std::pow(10, zeros);
}

class Tuner {
 public:
  Tuner(const RunFile& given, const Search& search) : given_(given), search_(search) {}

  std::optional<Advice> advise() {
    const std::optional<RunFile> placed = place();
    if (!placed) return std::nullopt;
    const std::int64_t every = placed->sync.every;

    RunFile best = *placed;
    for (const Codec codec : codecs_) {
      if (codec == codecs_.back() || search_.meets(easiest_at(best, every, codec))) {
        best.sync.codec = codec;
        break;
      }
    }
    const std::optional<Candidate> confirmed = confirm(search_.with_least_overlap(best));
    if (!confirmed) return std::nullopt;
    advice_.best = *confirmed;
    auto runners_up = std::async(std::launch::async, &Tuner::add_runners_up, this);
    advice_.needs = size_coordinator(confirmed->run);
    explain();
    runners_up.get();
    return advice_;
  }

 private:
  // Where the shortest interval is possible, and among those places, where egress costs least.
  std::optional<RunFile> place() const {
    std::vector<RunFile> places = {given_};
    for (const std::string_view location : known_locations()) {
      if (location == given_.coordinator.location || !can_move_coordinator(given_)) continue;
      places.push_back(with_coordinator_in(given_, location));
    }
    std::optional<RunFile> best;
    double best_usd = 0;
    for (const RunFile& run : places) {
      const std::int64_t to_beat = best ? best->sync.every : search_.goal().max_every + 1;
      // Few places do better, so the tie that then decides is probed meanwhile.
      std::future<Result> tie;
      if (best) {
        tie = std::async(std::launch::async, &Search::probe, &search_, easiest_at(run, to_beat));
      }
      const auto every = search_.least_every(run, codecs_.back(), 1, to_beat - 1);
      if (!every && !best) continue;
      const RunFile trial = easiest_at(run, every.value_or(to_beat));
      const Result result = every ? search_.probe(trial) : tie.get();
      const bool cheaper = result.egress_usd_per_day < (1 - kNoticeable) * best_usd;
      if (!every && !(cheaper && search_.goal().met_by(result))) continue;
      best = trial;
      best_usd = result.egress_usd_per_day;
    }
    return best;
  }

  // A probe is short, so a setting that only just passes it may need easing for the long run.
  std::optional<Candidate> confirm(RunFile run, std::string why = "") const {
    const Goal& goal = search_.goal();
    for (std::int64_t stride = 1;; stride *= 2) {
      const Result result = search_.judge(run);
      if (goal.met_by(result)) return Candidate{run, result, std::move(why)};
      SyncSettings& sync = run.sync;
      if (result.score() < goal.utilization && stride == 1 && sync.overlap < most_overlap(sync)) {
        ++sync.overlap;
      } else if (sync.every < goal.max_every) {
        sync.every = std::min(sync.every + (stride + 1) / 2, goal.max_every);
      } else if (const RunFile easiest = easiest_at(run, sync.every, sync.codec); run != easiest) {
        run = easiest;
      } else {
        return std::nullopt;
      }
    }
  }

  CoordinatorNeeds size_coordinator(RunFile run) const {
    const double enough =
        std::max(search_.goal().utilization, search_.probe(run).score() - kNoticeable / 2);
    const auto shrink = [&](auto& limit, std::int64_t choices, const auto& choice) {
      const auto given = limit;
      const auto index = least_where(0, choices - 1, [&](std::int64_t trial) {
        limit = std::min(choice(trial), given.value_or(choice(trial)));
        return search_.probe(run).score() >= enough;
      });
      const auto least = choice(index.value_or(choices - 1));
      limit = std::min(least, given.value_or(least));
      return *limit;
    };
    CoordinatorSettings& host = run.coordinator;
    return {coordinator_memory_bytes(run),
            shrink(host.disk_bits_per_second, 22, [](auto i) { return 8e6 * round_figure(i); }),
            shrink(host.bits_per_second, 25, [](auto i) { return 1e6 * round_figure(i); }),
            shrink(host.cores, 17, [](auto i) { return 1 << i; })};
  }

  // "utilization falls to 0.912, held up by ...", or nothing if it meets the goal after all.
  std::optional<std::string> failing(const RunFile& run) const {
    const Result result = search_.judge(run);
    const Goal& goal = search_.goal();
    if (goal.met_by(result)) return std::nullopt;
    if (result.score() >= goal.utilization) {
      return fmt::format("egress costs ${:.2f} a day", result.egress_usd_per_day);
    }
    if (result.utilization >= goal.utilization) {
      return fmt::format("rounds come at {:.3f} of that rate, and {:.3f} of the time is useful",
                         *result.pace, result.useful);
    }
    return fmt::format("utilization is {:.3f}{}", std::floor(result.utilization * 1000) / 1000,
                       result.waits.empty() ? "" : ", held up by " + result.waits.front().what);
  }

  void explain() {
    const RunFile& best = advice_.best.run;
    const SyncSettings& sync = best.sync;
    const auto rule_out = [&](const std::string& change, const auto& apply,
                              const std::string& otherwise = "") {
      RunFile other = best;
      apply(other.sync);
      if (const auto how = failing(other)) {
        advice_.reasons.push_back(fmt::format("With {}, {}.", change, *how));
      } else if (!otherwise.empty()) {
        advice_.reasons.push_back(fmt::format("With {}, {}.", change, otherwise));
      }
    };
    advice_.reasons.emplace_back(
        "The interval comes before the codec, since 4-bit deltas cost next to no loss (arXiv "
        "2501.18512).");
    if (sync.every == 1) advice_.reasons.emplace_back("No interval is shorter than one step.");
    if (sync.every > 1) {
      rule_out(fmt::format("every = {}", sync.every - 1), [&](SyncSettings& other) {
        other = easiest_at(best, sync.every - 1, sync.codec).sync;
      });
    }
    if (const auto codec = std::ranges::find(codecs_, sync.codec); codec != codecs_.begin()) {
      rule_out(std::string(name_of(codec[-1])),
               [&](SyncSettings& other) { other = easiest_at(best, sync.every, codec[-1]).sync; });
    }
    const std::string no_headroom =
        fmt::format("the goal is met, but not if steps turn out {:.0f}% faster", 100 * kHeadroom);
    if (sync.overlap > 0) {
      rule_out(
          fmt::format("overlap = {}", sync.overlap - 1),
          [](SyncSettings& other) { --other.overlap; }, no_headroom);
    }
    if (sync.fragments > 1) {
      rule_out(
          "one fragment", [](SyncSettings& other) { other.fragments = 1; }, no_headroom);
    }
    advice_.reasons.push_back(explain_location());
  }

  std::string explain_location() const {
    const std::string &was = given_.coordinator.location,
                      &is = advice_.best.run.coordinator.location;
    if (!can_move_coordinator(given_)) {
      return fmt::format("The coordinator stays in {}, since the round trips are to there.", was);
    }
    if (was == is) {
      return fmt::format("No known location allows a shorter interval than {}, or costs less.",
                         was);
    }
    const RunFile stayed = with_coordinator_in(advice_.best.run, was);
    return fmt::format(
        "With the coordinator in {}, {}.", was,
        failing(stayed).value_or(
            fmt::format("egress costs ${:.2f} a day", search_.judge(stayed).egress_usd_per_day)));
  }

  void add_runners_up() {
    const RunFile& best = advice_.best.run;
    const std::int64_t every = best.sync.every, most = search_.goal().max_every;
    const auto add = [&](const RunFile& run, const std::string& why) {
      if (const auto candidate = confirm(run, why)) advice_.runners_up.push_back(*candidate);
    };
    for (auto codec = std::ranges::find(codecs_, best.sync.codec); codec != codecs_.begin();) {
      const auto longer = search_.least_every(best, *--codec, every, most);
      if (!longer) break;
      add(search_.with_least_overlap(easiest_at(best, *longer, *codec)), "a more precise codec");
    }
    if (const auto shorter = search_.least_every(best, Codec::entropy, 1, every - 1)) {
      add(search_.with_least_overlap(easiest_at(best, *shorter, Codec::entropy)), "fewer bits");
    }
    if (best.sync.overlap > 0) {
      RunFile plain = best;
      plain.sync.fragments = 1;
      plain.sync.overlap = 0;
      const auto longer = least_where(every, most, [&](std::int64_t trial) {
        plain.sync.every = trial;
        return search_.meets(plain);
      });
      plain.sync.every = longer.value_or(0);
      if (longer) add(plain, "no overlap");
    }
    if (2 * every <= most) {
      add(search_.with_least_overlap(easiest_at(best, 2 * every, best.sync.codec)),
          "half the traffic");
    }
  }

  const RunFile& given_;
  const Search& search_;
  const std::vector<Codec> codecs_ = codecs_for(given_);
  Advice advice_;
};

}  // namespace

Advice tune(RunFile run, Goal goal, const Measured& measured) {
  check_simulable(run);
  run.failures.rate.reset();  // They would add only noise to the search.
  goal.max_every = std::min(goal.max_every, longest_every(run));
  const Search search(goal, measured);
  if (std::optional<Advice> advice = Tuner(run, search).advise()) return *advice;

  // The closest is what all but matches the longest interval, whose goal is sure to be met.
  const RunFile easiest = easiest_at(run, goal.max_every);
  const Result probed = search.probe(easiest), judged = search.judge(easiest);
  Goal eased = goal;
  eased.utilization =
      std::min(goal.utilization, std::min(probed.score(), judged.score()) * (1 - kNoticeable));
  if (goal.usd_per_day) {
    eased.usd_per_day =
        std::max({*goal.usd_per_day, probed.egress_usd_per_day, judged.egress_usd_per_day});
  }
  Advice advice =
      Tuner(run, Search(eased, measured)).advise().value_or(Advice{.best = {easiest, judged}});
  advice.met = goal.met_by(advice.best.result);
  if (advice.met) return advice;
  advice.runners_up.clear();
  advice.reasons.clear();
  advice.remedies = remedies(run, search);
  return advice;
}

}  // namespace farsync::sims
