// `status --watch`.
#pragma once

#include "cli/console.h"
#include "cli/target.h"
#include "proto/status.h"

namespace farsync::cli {

// Shows the run until it ends, and returns its last status. On a terminal that is a table which is
// redrawn, and elsewhere a line for each change. It waits a minute for a coordinator to restart.
Status watch(Console& console, const Target& target);

}  // namespace farsync::cli
