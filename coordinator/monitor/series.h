// One quantity over a run of any length, in a bounded number of points.
#pragma once

#include <span>
#include <vector>

#include "core/time.h"

namespace farsync {

// Each point sums up the values in one span of time. When there are too many points the spans
// double, so they stay even, and a spike lasts as its point's extreme.
class Series {
 public:
  struct Point {
    Seconds time{};  // The mean of its values' times.
    double mean = 0, least = 0, most = 0;
    double count = 0;
  };

  // What is not finite is left out. `limit`, on the number of points, is at least one.
  void add(Seconds time, double value, std::size_t limit);

  std::span<const Point> points() const { return points_; }

  // As it was added. There must be a point.
  double latest() const { return latest_; }

 private:
  void append(const Point& point);

  std::vector<Point> points_;
  Seconds span_{0.125};
  double latest_ = 0;
};

}  // namespace farsync
