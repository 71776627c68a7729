// The rules that span the keys of an [[event]].
#pragma once

#include <vector>

#include "core/run_file.h"
#include "core/run_file/draft.h"

namespace farsync::run_file {

// Refuses an event that is incomplete or makes no sense, and gives each link those that concern it.
void assign_events(const std::vector<Section>& given, RunFile& run);

}  // namespace farsync::run_file
