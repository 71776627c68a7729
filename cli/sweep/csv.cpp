#include "cli/sweep/csv.h"

#include <charconv>

#include "core/words.h"

namespace farsync::sweep {
namespace {

bool is_number(std::string_view text) {
  double value = 0;
  return std::from_chars(text.begin(), text.end(), value).ptr == text.end() && std::isfinite(value);
}

// A spreadsheet would run what starts like a formula, unless an apostrophe comes first.
std::string text(std::string_view raw) {
  const bool formula = trim(raw).find_first_of("=+-@") == 0 && !is_number(raw);
  std::string field = formula ? "'" : "";
  for (const char c : raw) field.append(c == '"' ? 2 : 1, c);
  return raw.find_first_of(",;\"\t\r\n") == raw.npos ? field : '"' + field + '"';
}

std::string number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : ""; }

std::string heading(const Plan& plan) {
  std::string line = "kind,";
  for (const Axis& axis : plan.axes)
    line += text(axis.key == "seed" ? "first_seed" : axis.key) + ",";
  return line + "seed,metric";
}

std::string lead(const Results& results, const Setting& setting, std::size_t seed) {
  const Plan& plan = results.plan;
  std::string line = fmt::format("{},", name_of(setting.kind));
  for (const std::string& value : setting.values) line += text(value) + ",";
  return fmt::format("{}{},{}", line, plan.cells[setting.cells[seed]].run.seed,
                     plan.workload.method == Method::simulation ? "" : text(results.metric.name));
}

}  // namespace

std::string results_csv(const Results& results) {
  const Plan& plan = results.plan;
  const std::vector<Summary> summaries = results.summarise();
  std::string csv = heading(plan);
  csv += ",value,steps,seconds,utilization,wan_bytes,egress_usd,best,state,error,cell\r\n";
  for (std::size_t i = 0; i < plan.settings.size(); ++i) {
    const Setting& setting = plan.settings[i];
    for (std::size_t seed = 0; seed < setting.cells.size(); ++seed) {
      const std::optional<Result> ran = results.of(setting, seed);
      const Result result = ran.value_or(Result{});
      const Outcome& outcome = result.outcome;
      csv += lead(results, setting, seed);
      for (const double figure : {result.metric, outcome.steps, outcome.seconds,
                                  outcome.utilization, outcome.wan_bytes, outcome.egress_usd}) {
        csv += "," + number(figure);
      }
      const char* state = result.failed() ? "failed" : "finished";
      csv += fmt::format(",{},{},{},cells/{}\r\n", summaries[i].best, ran ? state : "pending",
                         text(outcome.error), plan.cells[setting.cells[seed]].id);
    }
  }
  return csv;
}

std::string curves_csv(const Results& results) {
  std::string csv = heading(results.plan) + ",value,step,seconds,bytes\r\n";
  for (const Setting& setting : results.plan.settings) {
    for (std::size_t seed = 0; seed < setting.cells.size(); ++seed) {
      const Result result = results.of(setting, seed).value_or(Result{});
      for (const Point& point : result.curve) {
        csv += fmt::format("{},{},{},{:.6f},{:.0f}\r\n", lead(results, setting, seed),
                           number(point.value), point.step, point.seconds, point.bytes);
      }
    }
  }
  return csv;
}

}  // namespace farsync::sweep
