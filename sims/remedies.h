// What would meet a goal that no setting does.
#pragma once

#include <string>
#include <vector>

#include "sims/search.h"

namespace farsync::sims {

// Each is one change that is enough by itself, and has been simulated.
std::vector<std::string> remedies(const RunFile& run, const Search& search);

}  // namespace farsync::sims
