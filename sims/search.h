// The tuner's questions to the simulator.
#pragma once

#include <cmath>
#include <mutex>
#include <optional>

#include "sims/simulate.h"

namespace farsync::sims {

struct Goal {
  double utilization = 0.95;
  std::optional<double> usd_per_day;  // Of egress.
  std::int64_t max_every = 1000;
  std::optional<std::int64_t> steps;  // To judge the advice by. By default, enough to settle.

  bool met_by(const Result& result) const {
    return result.score() >= utilization &&
           (!usd_per_day || result.egress_usd_per_day <= *usd_per_day);
  }
};

// The least n in [low, high] for which `holds(n)`, if it holds for `high`. It must hold from there
// on. The steps halve the ratio and not the difference, since the answer is seldom near `high`.
std::optional<std::int64_t> least_where(std::int64_t low, std::int64_t high, const auto& holds) {
  if (low > high || !holds(high)) return std::nullopt;
  while (low < high) {
    const auto mean = std::sqrt(static_cast<double>(low + 1) * static_cast<double>(high + 1)) - 1;
    const std::int64_t middle = std::clamp(static_cast<std::int64_t>(mean), low, high - 1);
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return high;
}

// A round that only just fits its overlap would not in a real run. So the overlap is chosen for
// steps that are faster by this share.
inline constexpr double kHeadroom = 0.1;

inline constexpr int kMostFragments = 16;

// The codecs that the advice chooses among, the most precise first. Below 4 bits the harm depends
// on the model, so `entropy` or `topk` is among them only if the run already has it.
std::vector<Codec> codecs_for(const RunFile& run);

// Half of the interval. In elastic mode it plays no part.
inline std::int64_t most_overlap(const SyncSettings& sync) {
  return sync.mode == Mode::lockstep ? sync.every / 2 : 0;
}

// The settings that hide the most at this interval: many fragments, and the most overlap.
RunFile easiest_at(RunFile run, std::int64_t every, Codec codec);
RunFile easiest_at(const RunFile& run, std::int64_t every);  // With the last of its codecs.

class Search {
 public:
  Search(const Goal& goal, const Measured& measured) : goal_(goal), measured_(measured) {}

  const Goal& goal() const { return goal_; }

  // A short simulation to search by, and a long one to judge by.
  Result probe(const RunFile& run) const;
  Result judge(const RunFile& run) const;
  bool meets(const RunFile& run) const { return goal_.met_by(probe(run)); }

  std::optional<std::int64_t> least_every(const RunFile& run, Codec codec, std::int64_t low,
                                          std::int64_t high) const;

  // The least overlap, and then the fewest fragments, that do as well as `run` or meet the goal,
  // with headroom.
  RunFile with_least_overlap(RunFile run) const;

 private:
  Result ask(const RunFile& run, std::int64_t steps) const;

  Goal goal_;
  const Measured& measured_;
  mutable std::mutex mutex_;                                 // Several threads may ask.
  mutable std::vector<std::pair<RunFile, Result>> answers_;  // Many questions come twice.
};

// The longest interval that can be probed within the limit on a simulation's length.
std::int64_t longest_every(const RunFile& run);

}  // namespace farsync::sims
