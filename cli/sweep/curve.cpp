#include "cli/sweep/curve.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/sweep/outcome.h"

namespace farsync::sweep {
namespace {

struct Region {
  std::vector<Point> reports;  // By step.
  std::optional<double> first_with_metric;

  // A region that has finished stays as it ended.
  Point at(double step) const {
    const auto after = std::ranges::lower_bound(reports, step, {}, &Point::step);
    if (after == reports.end()) return reports.back();
    if (after == reports.begin() || after->step == step) return *after;
    const Point& before = after[-1];
    const double share = (step - before.step) / (after->step - before.step);
    const auto between = [&](double Point::*x) { return std::lerp(before.*x, (*after).*x, share); };
    return {step, between(&Point::seconds), between(&Point::bytes), between(&Point::value)};
  }
};

}  // namespace

std::vector<Point> curve_of(std::span<const events::Entry> entries, const std::string& metric) {
  std::map<std::string, Region> regions;
  double first = 0, last = 0;
  for (const events::Entry& entry : entries) {
    const auto* progress = std::get_if<events::Progress>(&entry.what);
    if (progress == nullptr) continue;
    Region& region = regions[progress->region];
    const auto step = static_cast<double>(progress->step.number);
    const auto found = progress->metrics.find(metric);
    const bool reported = found != progress->metrics.end();
    if (reported && !region.first_with_metric) {
      region.first_with_metric = step;
      first = std::max(first, step);
    }
    last = std::max(last, step);
    while (!region.reports.empty() && region.reports.back().step >= step) region.reports.pop_back();
    region.reports.push_back({step, progress->elapsed.count(),
                              static_cast<double>(progress->bytes_up + progress->bytes_down),
                              reported ? found->second : kUnknown});
  }

  std::vector<Point> curve;
  for (int i = 1; i <= kCurvePoints; ++i) {
    Point point{last * i / kCurvePoints};
    int reporting = 0;
    for (const auto& [name, region] : regions) {
      const Point own = region.at(point.step);
      point.seconds = std::max(point.seconds, own.seconds);
      point.bytes += own.bytes;
      if (!region.first_with_metric) continue;
      point.value += own.value;
      ++reporting;
    }
    if (reporting == 0 || point.step < first) continue;
    point.value /= reporting;
    curve.push_back(point);
  }
  return curve;
}

std::set<std::string> metric_names(std::span<const events::Entry> entries) {
  std::set<std::string> names;
  for (const events::Entry& entry : entries) {
    if (const auto* progress = std::get_if<events::Progress>(&entry.what)) {
      for (const auto& metric : progress->metrics) names.insert(metric.first);
    }
  }
  return names;
}

}  // namespace farsync::sweep
