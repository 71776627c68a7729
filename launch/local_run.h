// A whole run on this machine: a coordinator, a supervisor for each node, and each region's link.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/run_file.h"
#include "launch/lines.h"
#include "proto/status.h"
#include "wan/endpoint.h"

namespace farsync {

// Those that are running at the moment.
struct LocalProcesses {
  pid_t coordinator = 0;
  std::map<std::string, std::vector<pid_t>> nodes;  // By region.
};

struct LocalRun {
  RunFile run;
  std::filesystem::path directory;
  std::vector<std::string> command;
  std::filesystem::path program;  // The `farsync` that serves as coordinator and supervisor.

  std::function<void(Output, std::string_view line)> print;
  std::function<void(const Status&, const LocalProcesses&)> on_status;  // Now and then.

  // The run file as it is now, or nothing if it is as it was. Regions that it gains are started.
  std::function<std::optional<RunFile>()> reread;

  std::optional<Endpoint> page, metrics;  // Where the coordinator serves those, if anywhere.
};

// Refuses a run that is too large for one machine, or whose command is missing.
void check_runnable(const RunFile& run, const std::vector<std::string>& command);

// Goes on with the run that the directory holds, if any. A coordinator or a supervisor that is
// killed is started again. Returns the status of a run that has finished or stopped, or fails with
// the cause. Either way no process is left.
Status run_locally(const LocalRun& run);

}  // namespace farsync
