// One cell as real training: `farsync run` in a process of its own, so that a sweep outlives
// whatever happens to it.
#pragma once

#include <filesystem>
#include <functional>

#include "cli/sweep/outcome.h"
#include "cli/sweep/plan.h"

namespace farsync::sweep {

inline constexpr char kOutputName[] = "output.log";  // The last lines that the run printed.

struct Training {
  const Workload& workload;
  const RunFile& run;
  std::filesystem::path program;  // The `farsync` that runs it.
  std::filesystem::path directory;
};

// Refuses what could not start.
void check(const Training& training);

// A run that fails gives an outcome with its error. A signal ends the run, and throws as
// `interrupted`. `show_progress` is called every second.
Outcome train(const Training& training, const std::function<void(Step)>& show_progress);

}  // namespace farsync::sweep
