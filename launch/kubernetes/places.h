// Which cluster and namespace each part of a run goes to.
#pragma once

#include <optional>

#include "launch/launched.h"

namespace farsync::kubernetes {

// What the coordinator's table leaves out, it takes from the region at its location.
void place_coordinator(RunFile& run);

// Fills in every cluster and namespace, so that the record does not depend on kubectl's current
// context. What the run file leaves out stays as it was, and in a first launch is kubectl's
// default. Notes the sites that regions leave, and refuses to move the coordinator.
void settle_places(Launch& launch, const std::optional<Launch>& earlier);

std::vector<std::string> known_contexts();

}  // namespace farsync::kubernetes
