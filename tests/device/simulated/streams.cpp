#include "tests/device/simulated/streams.h"

namespace farsync::test::simulated {

bool Queue::Point::reach() const {
  while (!reached()) {
    const Point after = queue->items_.front().after;
    if (!after.reached()) {
      if (!after.reach()) return false;
      after.queue->run_ahead();
    } else if (!queue->run_next()) {
      return false;
    }
  }
  return true;
}

bool Queue::run_next() {
  if (items_.front().work && !items_.front().work()) return false;
  items_.pop_front();
  ++done_;
  return true;
}

void Queue::run_ahead() {
  while (!items_.empty() && items_.front().after.reached() && run_next()) {
  }
}

}  // namespace farsync::test::simulated
