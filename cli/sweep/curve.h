// One metric through one real run, from its event log.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/event_log.h"

namespace farsync::sweep {

struct Point {
  double step = 0;
  double seconds = 0;  // Since the first step.
  double bytes = 0;    // So far, in all regions and both ways.
  double value = 0;    // The mean over the regions that report it.
};

inline constexpr int kCurvePoints = 100;

// Regions and seeds report at different steps. So that they can be averaged, the curve has a point
// at each hundredth of the run, on the line between the two reports around it. Points before the
// metric's first report are left out, so curves line up from their ends.
std::vector<Point> curve_of(std::span<const events::Entry> entries, const std::string& metric);

std::set<std::string> metric_names(std::span<const events::Entry> entries);

}  // namespace farsync::sweep
