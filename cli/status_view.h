// A run's status, for people and for programs.
#pragma once

#include <deque>
#include <string>

#include "cli/console.h"
#include "proto/status.h"

namespace farsync::cli {

Json to_json(const Status& status);

// One line: step, loss, time left, bytes sent, utilization, and the regions that are not live.
class ProgressLine {
 public:
  std::string update(const Status& status);

 private:
  struct Sample {
    Time time;
    Step step;
  };

  // By the recent pace of the run's step, which holds after a resume, a `set` or a loss too.
  Seconds time_left(Step step, Step total);

  std::deque<Sample> samples_;
};

// The run, and a table of its regions.
std::string describe(const Status& status);

}  // namespace farsync::cli
