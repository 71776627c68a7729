#include "cli/status_view.h"

#include <nlohmann/json.hpp>

#include "core/units.h"

namespace farsync::cli {
namespace {

Json json_of(const std::optional<Digest>& digest) {
  return digest ? Json(to_hex(*digest)) : Json();
}

std::optional<double> loss_of(const RegionStatus& region) {
  const auto loss = region.report.metrics.find("loss");
  return loss == region.report.metrics.end() ? std::nullopt : std::optional(loss->second);
}

}  // namespace

Json to_json(const Status& status) {
  Json regions = Json::array();
  for (const RegionStatus& region : status.regions) {
    regions.push_back({{"name", region.name},
                       {"state", name_of(region.state)},
                       {"reason", region.reason},
                       {"ranks", region.ranks},
                       {"step", region.report.step.number},
                       {"utilization", utilization(region.report.waited, region.report.elapsed)},
                       {"bytes_up", region.traffic.up},
                       {"bytes_down", region.traffic.down},
                       {"metrics", region.report.metrics},
                       {"digest", json_of(region.digest)}});
  }
  return {{"name", status.name},
          {"state", name_of(status.state)},
          {"reason", status.reason},
          {"round", status.round.number},
          {"step", status.step.number},
          {"digest", json_of(status.digest)},
          {"parameters", status.parameters},
          {"seconds", status.elapsed.count()},
          {"wan_bytes", status.wan_bytes()},
          {"utilization", status.utilization()},
          {"warnings", status.warnings},
          {"regions", regions}};
}

std::string progress_line(const Status& status) {
  if (status.state != RunState::running) return status.reason;
  Step total;
  Seconds left{};
  double loss = 0;
  int losses = 0;
  for (const RegionStatus& region : status.regions) {
    const Report& report = region.report;
    total = std::max(total, report.total_steps);
    if (report.step > Step{0}) {
      const auto steps_left = static_cast<double>(report.total_steps.number - report.step.number);
      left = std::max(left, report.elapsed / static_cast<double>(report.step.number) * steps_left);
    }
    loss += loss_of(region).value_or(0);
    losses += loss_of(region) ? 1 : 0;
  }

  std::string line = fmt::format("step {}", status.step);
  if (total > Step{0}) line += fmt::format("/{}", total);
  if (losses > 0) line += fmt::format("  loss {:.4g}", loss / losses);
  if (left > Seconds{})
    line +=
        fmt::format("  {} left", format_duration(std::chrono::ceil<std::chrono::seconds>(left)));
  return line + fmt::format("  {} sent  utilization {:.2f}",
                            format_bytes(static_cast<double>(status.wan_bytes())),
                            status.utilization());
}

std::string describe(const Status& status) {
  std::string text = fmt::format("{}: {}{}{}\n", printable(status.name), name_of(status.state),
                                 status.reason.empty() ? "" : ", ", printable(status.reason));
  text += fmt::format("step {}, round {}, {} parameters, {}\n", status.step, status.round,
                      status.parameters, format_duration(status.elapsed));

  std::size_t width = std::string_view("region").size();
  for (const RegionStatus& region : status.regions) width = std::max(width, region.name.size());
  const auto row = [&](const auto&... cells) {
    text += fmt::format(fmt::runtime("  {:<" + std::to_string(width) +
                                     "}  {:<8} {:>5} {:>8} {:>8} {:>11} {:>9} {:>9}  {}\n"),
                        cells...);
  };
  row("region", "state", "ranks", "step", "loss", "utilization", "up", "down", "digest");
  for (const RegionStatus& region : status.regions) {
    const std::optional<double> loss = loss_of(region);
    row(printable(region.name), name_of(region.state), region.ranks, region.report.step.number,
        loss ? fmt::format("{:.4g}", *loss) : "-",
        fmt::format("{:.2f}", utilization(region.report.waited, region.report.elapsed)),
        format_bytes(static_cast<double>(region.traffic.up)),
        format_bytes(static_cast<double>(region.traffic.down)),
        region.digest ? to_hex(*region.digest) : "-");
  }
  for (const RegionStatus& region : status.regions) {
    if (region.reason.empty() || region.reason == status.reason) continue;
    text += fmt::format("{} was dropped: {}\n", printable(region.name), printable(region.reason));
  }
  for (const std::string& warning : status.warnings)
    text += fmt::format("warning: {}\n", printable(warning));
  return text;
}

}  // namespace farsync::cli
