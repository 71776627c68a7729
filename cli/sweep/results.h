// A sweep's results so far: for each setting and seed, over the seeds, and which settings are best.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/sweep/curve.h"
#include "cli/sweep/outcome.h"
#include "cli/sweep/plan.h"

namespace farsync::sweep {

inline constexpr double kGoal = 0.95;  // The utilization of a setting worth recommending.

// What real training is judged by.
struct Metric {
  std::string name = "loss";
  bool maximize = false;
  bool held_out = false;  // Its final value is the demo's held-out loss, not the last report.
};

struct Result {
  Outcome outcome;
  double metric = kUnknown;  // At the end.
  std::vector<Point> curve;

  bool failed() const { return !outcome.error.empty(); }
};

struct Spread {
  double mean = kUnknown, least = kUnknown, most = kUnknown;
};

// Over the seeds that finished. If one of them has no value, as when it diverged, there is none.
struct Summary {
  std::size_t finished = 0;
  Spread metric, seconds, utilization, wan_bytes, egress_usd;
  bool best = false;
};

struct Results {
  const Plan& plan;
  Metric metric;
  std::vector<std::optional<Result>> cells;  // As in the plan. Empty until it has run.

  // A cell's result, as that of one of its settings. A baseline that really trains has no long
  // link, so it has no utilization, and its bytes are what it would send over one.
  std::optional<Result> of(const Setting& setting, std::size_t seed) const;

  // For each setting. One is among the best if no other in the same circumstances is as good in
  // every way and better in one. The ways are the metric, bytes and utilization to two digits. A
  // simulation knows no loss, so there they are what harms it (the interval, the codec and the
  // overlap), among the settings that reach kGoal.
  std::vector<Summary> summarise() const;
};

Spread spread_of(const std::vector<double>& values);

}  // namespace farsync::sweep
