// A whole run on this machine: a coordinator, a supervisor for each node, and each region's link.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "launch/lines.h"
#include "proto/status.h"

namespace farsync {

struct LocalRun {
  RunFile run;
  std::filesystem::path directory;
  std::vector<std::string> command;
  std::filesystem::path program;  // The `farsync` that serves as coordinator and supervisor.

  std::function<void(Output, std::string_view line)> print;
  std::function<void(const Status&)> show_progress;
};

// Returns the finished run's status, or fails with the cause. Either way no process is left.
Status run_locally(const LocalRun& run);

}  // namespace farsync
