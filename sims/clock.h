// A simulated clock, which jumps from one task to the next. Tasks of one instant run in the order
// in which they were set, so a run depends on its seed alone.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "core/time.h"

namespace farsync::sims {

using Task = std::function<void()>;

class Clock {
 public:
  Time now() const { return now_; }

  // A time in the past means now.
  void at(Time time, Task task);
  void after(Seconds delay, Task task) { at(now_ + delay, std::move(task)); }

  // Runs the next task, or returns false if there is none.
  bool advance();

 private:
  struct Alarm {
    Time time;
    std::uint64_t order;
    std::size_t task;  // Its place in `tasks_`, where it need not move as the heap does.

    bool operator<(const Alarm& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  Time now_;
  std::uint64_t alarms_set_ = 0;
  std::priority_queue<Alarm> alarms_;
  std::vector<Task> tasks_;
  std::vector<std::size_t> free_;
};

}  // namespace farsync::sims
