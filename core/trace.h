// An event log as a timeline, in the Trace Event Format that Perfetto and Chrome open.
#pragma once

#include <span>
#include <string>

#include "core/event_log.h"

namespace farsync::events {

struct Trace {
  std::string json;
  std::size_t rounds = 0;
};

// The coordinator and each region are processes, and what they do at once is on separate tracks.
Trace to_trace(std::span<const Entry> entries);

}  // namespace farsync::events
