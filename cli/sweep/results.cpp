#include "cli/sweep/results.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "cli/demo/setup.h"
#include "sims/costs.h"

namespace farsync::sweep {
namespace {

using Costs = std::array<double, 3>;  // Less is better.

struct Rival {
  Summary* summary;
  Costs costs;
};

Costs costs_of(const Results& results, const Setting& setting, const Summary& summary) {
  if (results.plan.workload.method == Method::simulation) {
    const SyncSettings& sync = results.plan.cells[setting.cells[0]].run.sync;
    return {static_cast<double>(sync.every), -sims::precision_of(sync),
            static_cast<double>(sync.overlap)};
  }
  return {results.metric.maximize ? -summary.metric.mean : summary.metric.mean,
          summary.wan_bytes.mean, -std::round(summary.utilization.mean * 100)};  // Finer is noise.
}

// Leaves those that reach the goal, or else those that come nearest.
void keep_busiest(std::vector<Rival>& rivals) {
  double most = 0;
  for (const Rival& rival : rivals) most = std::max(most, rival.summary->utilization.mean);
  std::erase_if(rivals, [&](const Rival& rival) {
    return rival.summary->utilization.mean < std::min(most, kGoal);
  });
}

void mark_best(const Results& results, std::vector<Summary>& summaries) {
  const Plan& plan = results.plan;
  std::map<std::vector<std::string>, std::vector<Rival>> by_circumstances;
  for (std::size_t i = 0; i < summaries.size(); ++i) {
    const Setting& setting = plan.settings[i];
    const Costs costs = costs_of(results, setting, summaries[i]);
    const bool known = std::ranges::all_of(costs, [](double x) { return std::isfinite(x); });
    if (setting.kind != Kind::grid || summaries[i].finished == 0 || !known) continue;
    std::vector<std::string> circumstances;
    for (std::size_t axis = 0; axis < plan.axes.size(); ++axis) {
      if (!plan.axes[axis].is_choice()) circumstances.push_back(setting.values[axis]);
    }
    by_circumstances[circumstances].push_back({&summaries[i], costs});
  }
  for (auto& [circumstances, rivals] : by_circumstances) {
    if (plan.workload.method == Method::simulation) keep_busiest(rivals);
    for (const Rival& own : rivals) {
      own.summary->best = std::ranges::none_of(rivals, [&](const Rival& other) {
        return other.costs != own.costs &&
               std::ranges::equal(other.costs, own.costs, std::less_equal());
      });
    }
  }
}

}  // namespace

Spread spread_of(const std::vector<double>& values) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  if (values.empty() || !std::isfinite(sum)) return {};
  return {sum / static_cast<double>(values.size()), std::ranges::min(values),
          std::ranges::max(values)};
}

std::optional<Result> Results::of(const Setting& setting, std::size_t seed) const {
  std::optional<Result> result = cells[setting.cells[seed]];
  if (!result || result->failed() || setting.kind == Kind::grid ||
      plan.workload.method == Method::simulation) {
    return result;
  }
  Outcome& outcome = result->outcome;
  const double per_step =
      setting.kind == Kind::solo ? 0 : demo::every_step_bytes(outcome.parameters, setting.regions);
  outcome.utilization = kUnknown;
  outcome.wan_bytes = per_step * outcome.steps;
  for (Point& point : result->curve) point.bytes = per_step * point.step;
  return result;
}

std::vector<Summary> Results::summarise() const {
  std::vector<Summary> summaries;
  for (const Setting& setting : plan.settings) {
    std::vector<Result> finished;
    for (std::size_t seed = 0; seed < setting.cells.size(); ++seed) {
      std::optional<Result> result = of(setting, seed);
      if (result && !result->failed()) finished.push_back(std::move(*result));
    }
    const auto over_seeds = [&](const auto& figure) {
      std::vector<double> values(finished.size());
      std::ranges::transform(finished, values.begin(), figure);
      return spread_of(values);
    };
    const auto outcomes = [&](double Outcome::*figure) {
      return over_seeds([=](const Result& result) { return result.outcome.*figure; });
    };
    summaries.push_back({finished.size(), over_seeds(&Result::metric), outcomes(&Outcome::seconds),
                         outcomes(&Outcome::utilization), outcomes(&Outcome::wan_bytes),
                         outcomes(&Outcome::egress_usd)});
  }
  mark_best(*this, summaries);
  return summaries;
}

}  // namespace farsync::sweep
