#include "sims/search.h"

#include "core/units.h"

namespace farsync::sims {
namespace {

// A link that is too slow shows only once its backlog has used up the overlap. That is at most half
// an interval, so it flatters the utilization of so many by half a percent or less.
constexpr std::int64_t kIntervals = 100;
constexpr std::int64_t kLeastProbeSteps = 300;

constexpr double kNegligible = 0.001;  // Of the utilization.

constexpr int kFragmentChoices[] = {kMostFragments, 12, 8, 6, 4, 3, 2, 1};

}  // namespace

std::vector<Codec> codecs_for(const RunFile& run) {
  std::vector<Codec> codecs = {Codec::fp32, Codec::bf16, Codec::int8, Codec::int4};
  if (std::ranges::count(codecs, run.sync.codec) == 0) codecs.push_back(run.sync.codec);
  return codecs;
}

RunFile easiest_at(const RunFile& run, std::int64_t every) {
  return easiest_at(run, every, codecs_for(run).back());
}

RunFile easiest_at(RunFile run, std::int64_t every, Codec codec) {
  run.sync.every = every;
  run.sync.fragments = static_cast<int>(std::min<std::int64_t>(every, kMostFragments));
  run.sync.overlap = most_overlap(run.sync);
  run.sync.codec = codec;
  return run;
}

Result Search::ask(const RunFile& run, std::int64_t steps) const {
  std::unique_lock lock(mutex_);
  for (const auto& [asked, result] : answers_) {
    if (result.steps == steps && asked == run) return result;
  }
  lock.unlock();
  Result result = simulate(run, {.steps = steps, .measured = measured_});
  lock.lock();
  return answers_.emplace_back(run, std::move(result)).second;
}

// What a script of events costs depends on how long the run is.
Result Search::probe(const RunFile& run) const {
  if (!run.events.empty()) return judge(run);
  return ask(run, std::max(kLeastProbeSteps, kIntervals * run.sync.every));
}

Result Search::judge(const RunFile& run) const {
  return ask(run, goal_.steps.value_or(std::max(kDefaultSteps, kIntervals * run.sync.every)));
}

std::optional<std::int64_t> Search::least_every(const RunFile& run, Codec codec, std::int64_t low,
                                                std::int64_t high) const {
  return least_where(low, high, [&](auto every) { return meets(easiest_at(run, every, codec)); });
}

RunFile Search::with_least_overlap(RunFile run) const {
  RunFile trial = run;
  for (RegionSettings& region : trial.regions) *region.step_time *= 1 - kHeadroom;
  const double enough = std::min(goal_.utilization, probe(trial).score() - kNegligible);
  const auto meets_with = [&](std::int64_t overlap) {
    trial.sync.overlap = overlap;
    return probe(trial).score() >= enough;
  };
  run.sync.overlap = least_where(0, run.sync.overlap, meets_with).value_or(run.sync.overlap);
  for (const int fragments : kFragmentChoices) {
    if (fragments >= run.sync.fragments) continue;
    trial.sync.fragments = fragments;
    if (meets_with(run.sync.overlap)) run.sync.fragments = fragments;
  }
  return run;
}

std::int64_t longest_every(const RunFile& run) {
  const double every = kMaxDuration / slowest_step(run) / kIntervals;
  return static_cast<std::int64_t>(std::clamp(every, 1.0, 1e6));
}

}  // namespace farsync::sims
