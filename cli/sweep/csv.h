// A sweep's results as CSV (RFC 4180).
#pragma once

#include <string>

#include "cli/sweep/results.h"

namespace farsync::sweep {

std::string results_csv(const Results& results);  // A row for each setting and seed.
std::string curves_csv(const Results& results);   // A row for each point of their curves.

}  // namespace farsync::sweep
