#include "cli/sweep/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "coordinator/page/page.h"
#include "core/embed.h"
#include "core/error.h"
#include "core/units.h"

FARSYNC_EMBED(farsync_figures_js, FARSYNC_FIGURES_JS)
FARSYNC_EMBED(farsync_report_js, FARSYNC_REPORT_JS)
#include "sims/costs.h"

namespace farsync::sweep {
namespace {

using Json = nlohmann::json;

// Six digits draw the same line as sixteen, in half the bytes.
Json brief(double value) {
  return std::isfinite(value) ? Json::parse(fmt::format("{:.6g}", value)) : Json();
}

Json to_json(const Spread& spread) {
  if (std::isnan(spread.mean)) return nullptr;
  return {
      {"mean", brief(spread.mean)}, {"least", brief(spread.least)}, {"most", brief(spread.most)}};
}

// An interval or a bandwidth has its place on a scale. Any other value is just a name.
Json to_json(const Axis& axis, const Plan& plan, std::size_t index) {
  Json json = {{"key", axis.key}, {"values", axis.values}, {"choice", axis.is_choice()}};
  if (axis.key == "sync.every") {
    json["quantity"] = "interval";
    for (const std::string& value : axis.values) {
      const auto has = [&](const Setting& setting) { return setting.values[index] == value; };
      const Setting& setting = *std::ranges::find_if(plan.settings, has);
      json["numbers"].push_back(plan.cells[setting.cells[0]].run.sync.every);
    }
  } else if (axis.key.ends_with(".bandwidth")) {
    try {
      std::vector<double> numbers(axis.values.size());
      std::ranges::transform(axis.values, numbers.begin(), parse_bandwidth);
      json.update({{"quantity", "bandwidth"}, {"numbers", numbers}});
    } catch (const Error&) {  // Ignored: it is a variable of `env` with that name.
    }
  }
  return json;
}

// The seeds' curves as one, as far back as all of them go: [step, seconds, bytes, mean, least,
// most].
Json mean_curve(const std::vector<std::vector<Point>>& curves) {
  std::size_t length = curves.empty() ? 0 : kCurvePoints;
  for (const std::vector<Point>& curve : curves) length = std::min(length, curve.size());
  Json json = Json::array();
  for (std::size_t from_end = length; from_end > 0; --from_end) {
    const auto over_seeds = [&](double Point::*figure) {
      std::vector<double> values;
      values.reserve(curves.size());
      for (const auto& curve : curves) values.push_back(curve[curve.size() - from_end].*figure);
      return spread_of(values);
    };
    const Spread value = over_seeds(&Point::value);
    json.push_back({brief(over_seeds(&Point::step).mean), brief(over_seeds(&Point::seconds).mean),
                    brief(over_seeds(&Point::bytes).mean), brief(value.mean), brief(value.least),
                    brief(value.most)});
  }
  return json;
}

Json to_json(const Results& results, const Setting& setting, const Summary& summary) {
  const SyncSettings& sync = results.plan.cells[setting.cells[0]].run.sync;
  std::vector<std::vector<Point>> curves;
  Json failures = Json::array();
  for (std::size_t seed = 0; seed < setting.cells.size(); ++seed) {
    std::optional<Result> result = results.of(setting, seed);
    if (result && result->failed()) {
      failures.push_back(
          {{"seed", std::to_string(results.plan.cells[setting.cells[seed]].run.seed)},
           {"error", result->outcome.error}});
    } else if (result) {
      curves.push_back(std::move(result->curve));
    }
  }
  return {{"kind", name_of(setting.kind)},
          {"label", results.plan.label(setting)},
          {"values", setting.values},
          {"baselines", setting.baselines},
          {"every", sync.every},
          {"precision", sims::precision_of(sync)},
          {"finished", summary.finished},
          {"failures", failures},
          {"best", summary.best},
          {"metric", to_json(summary.metric)},
          {"seconds", to_json(summary.seconds)},
          {"utilization", to_json(summary.utilization)},
          {"bytes", to_json(summary.wan_bytes)},
          {"usd", to_json(summary.egress_usd)},
          {"curve", mean_curve(curves)}};
}

}  // namespace

std::string report_html(const Results& results) {
  const Plan& plan = results.plan;
  const Metric& metric = results.metric;
  Json data = {
      {"name", plan.cells[0].run.name},
      {"method", name_of(plan.workload.method)},
      {"goal", kGoal},
      {"seeds", plan.settings[0].cells.size()},
      {"metric",
       {{"name", metric.name}, {"maximize", metric.maximize}, {"heldOut", metric.held_out}}}};
  if (plan.workload.steps) data["steps"] = *plan.workload.steps;
  for (std::size_t i = 0; i < plan.axes.size(); ++i)
    data["axes"].push_back(to_json(plan.axes[i], plan, i));
  const std::vector<Summary> summaries = results.summarise();
  for (std::size_t i = 0; i < summaries.size(); ++i) {
    data["settings"].push_back(to_json(results, plan.settings[i], summaries[i]));
  }
  return whole_page(std::string(farsync_figures_js) + farsync_report_js,
                    data.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace farsync::sweep
