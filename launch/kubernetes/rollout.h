// The order in which a whole run comes up, changes, and goes.
#pragma once

#include <functional>

#include "launch/cluster.h"

namespace farsync::kubernetes {

// Where a region finds the coordinator, if it need not wait for the load balancer's address.
std::optional<Endpoint> known_address(const RunFile& run, const RegionSettings& region);

// What stands in for that address until then.
Endpoint unknown_address();

// Every cluster checks what it would be sent before any is changed. `has_finished` is asked only if
// the coordinator has exited with 0, to tell a finished run from a stopped one.
void roll_out(const Launch& launch, const Say& say, const std::function<bool()>& has_finished);

// A cluster that fails does not keep the others from being cleared.
void take_down(const Launch& launch, bool disks, const Say& say);

}  // namespace farsync::kubernetes
