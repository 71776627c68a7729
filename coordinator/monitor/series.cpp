#include "coordinator/monitor/series.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace farsync {

void Series::add(Seconds time, double value, std::size_t limit) {
  if (!std::isfinite(value) || !std::isfinite(time.count())) return;
  latest_ = value;
  append({std::max(time, Seconds{}), value, value, value, 1});
  while (points_.size() > limit) {
    span_ *= 2;
    for (const Point& point : std::exchange(points_, {})) append(point);
  }
}

void Series::append(const Point& point) {
  const auto span_of = [this](const Point& each) { return std::floor(each.time / span_); };
  if (points_.empty() || span_of(point) > span_of(points_.back())) return points_.push_back(point);

  Point& last = points_.back();
  last.count += point.count;
  const double share = point.count / last.count;
  last.time = Seconds{std::lerp(last.time.count(), point.time.count(), share)};
  last.mean = std::lerp(last.mean, point.mean, share);
  last.least = std::min(last.least, point.least);
  last.most = std::max(last.most, point.most);
}

}  // namespace farsync
