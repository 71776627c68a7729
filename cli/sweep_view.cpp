#include "cli/sweep_view.h"

#include <nlohmann/json.hpp>

#include "core/units.h"

namespace farsync::cli {

Json settings_json(const sweep::Results& results) {
  const sweep::Plan& plan = results.plan;
  Json settings;
  for (const sweep::Summary& summary : results.summarise()) {
    const sweep::Setting& setting = plan.settings[settings.size()];
    Json values = Json::object();
    for (std::size_t i = 0; i < plan.axes.size(); ++i) {
      if (!setting.values[i].empty()) values[plan.axes[i].key] = setting.values[i];
    }
    settings.push_back({{"kind", name_of(setting.kind)},
                        {"values", values},
                        {"finished", summary.finished},
                        {"metric", summary.metric.mean},
                        {"seconds", summary.seconds.mean},
                        {"utilization", summary.utilization.mean},
                        {"wan_bytes", summary.wan_bytes.mean},
                        {"egress_usd", summary.egress_usd.mean},
                        {"best", summary.best}});
  }
  return settings;
}

std::string describe_best(const sweep::Results& results) {
  constexpr std::size_t kListed = 20;
  const std::vector<sweep::Summary> summaries = results.summarise();
  std::string text;
  std::size_t best = 0;
  for (std::size_t i = 0; i < summaries.size(); ++i) {
    const sweep::Summary& summary = summaries[i];
    if (!summary.best || ++best > kListed) continue;
    text += fmt::format("  {}: {}{} sent, utilization {:.2f}\n",
                        printable(results.plan.label(results.plan.settings[i])),
                        metric_text(results.metric, summary.metric.mean),
                        format_bytes(summary.wan_bytes.mean), summary.utilization.mean);
  }
  if (best > kListed) text += fmt::format("  and {} more\n", best - kListed);
  return best == 0 ? "" : "The best trade-offs:\n" + text;
}

std::string metric_text(const sweep::Metric& metric, double value) {
  return std::isnan(value) ? "" : fmt::format("{} {:.4g}, ", printable(metric.name), value);
}

}  // namespace farsync::cli
