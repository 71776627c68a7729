// The event log of a simulated run.
#pragma once

#include <filesystem>

#include "core/event_log.h"
#include "sims/route.h"

namespace farsync::sims {

// Writes entries to a new log in `directory`, with the real model's figures in place of those of
// the one chunk that stands for a fragment. Refuses a directory that holds a real run's log.
std::function<void(const events::Entry&)> simulated_log(const std::filesystem::path& directory,
                                                        const World& world, const Route& route);

}  // namespace farsync::sims
