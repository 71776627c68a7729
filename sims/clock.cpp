#include "sims/clock.h"

#include <algorithm>

namespace farsync::sims {

void Clock::at(Time time, Task task) {
  if (free_.empty()) {
    free_.push_back(tasks_.size());
    tasks_.emplace_back();
  }
  tasks_[free_.back()].swap(task);
  alarms_.push({std::max(time, now_), alarms_set_++, free_.back()});
  free_.pop_back();
}

bool Clock::advance() {
  if (alarms_.empty()) return false;
  const Alarm alarm = alarms_.top();
  alarms_.pop();
  now_ = alarm.time;
  Task task;
  task.swap(tasks_[alarm.task]);
  free_.push_back(alarm.task);
  task();
  return true;
}

}  // namespace farsync::sims
