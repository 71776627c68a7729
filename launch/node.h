// The node supervisor. It learns its ranks' numbers from the coordinator, starts them, labels what
// they print, tells the coordinator at once if one dies, and starts others when it is told to.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "launch/lines.h"
#include "launch/spawn.h"
#include "proto/messages.h"
#include "wan/endpoint.h"
#include "wan/security.h"

namespace farsync {

struct NodeOptions {
  Endpoint coordinator;
  std::string region;
  Security security;
  std::string
      host;  // At which the region's other nodes reach this one. Empty: as the coordinator does.
  std::vector<std::string> command;
  std::function<void(Output, std::string_view line)> print;
};

// Returns once the run needs no more of this node, and its ranks have exited with 0. Otherwise it
// ends them, and fails with the cause. True if it went because of SIGTERM, so that its region may
// want another.
bool supervise_node(const NodeOptions& options);

// What one of the node's ranks runs, with `{region}` replaced and its place in its environment.
Command rank_command(const NodeOptions& options, const Placement& placement, int local_rank);

}  // namespace farsync
