// What a recorded run can tell a prediction.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/event_log.h"
#include "sims/costs.h"

namespace farsync::sims {

struct Recording {
  Measured measured;
  std::vector<std::string> taken;  // What was taken from it, for the user to read.
};

// Puts the model's size, and the step times and links of the regions of the same names, into `run`.
// The keys that `overrides` set stay as they are. Refuses a log that has nothing to go by.
Recording learn_from(const events::Log& log, std::span<const std::string> overrides, RunFile& run);

}  // namespace farsync::sims
