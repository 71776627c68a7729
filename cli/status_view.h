// A run's status, for people and for programs.
#pragma once

#include <string>

#include "cli/console.h"
#include "proto/status.h"

namespace farsync::cli {

Json to_json(const Status& status);

// One line: step, loss, time left, bytes sent, utilization.
std::string progress_line(const Status& status);

// The run, and a table of its regions.
std::string describe(const Status& status);

}  // namespace farsync::cli
