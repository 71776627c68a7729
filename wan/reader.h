// Looking at a run from outside, through its directory or its coordinator.
#pragma once

#include <optional>
#include <string>

#include "proto/status.h"
#include "store/snapshot.h"
#include "wan/security.h"

namespace farsync {

// Whether a target is HOST:PORT, and not a directory.
bool is_address(const std::string& target);

// `target` is a run's directory, or HOST:PORT. Both calls block.
Status fetch_status(const std::string& target,
                    const Security& security = Security::from_environment());

// Only a directory has the rounds before the last, for `step` to choose from.
Snapshot fetch_snapshot(const std::string& target, std::optional<Step> step = std::nullopt,
                        const Security& security = Security::from_environment());

}  // namespace farsync
