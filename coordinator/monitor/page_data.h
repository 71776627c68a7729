// The JSON from which page/status.js draws the status page.
#pragma once

#include <string>

#include "coordinator/monitor/monitor.h"

namespace farsync {

// Where the run stands. Its `entries` changes whenever the history does.
std::string status_json(const Pulse& pulse, Time now, const Chronicle& chronicle);

// The past of the pulse's regions, in their order.
std::string history_json(const Pulse& pulse, const Chronicle& chronicle);

}  // namespace farsync
