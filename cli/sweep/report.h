// A sweep's results as one HTML page that needs nothing else. report.js draws it.
#pragma once

#include <string>

#include "cli/sweep/results.h"

namespace farsync::sweep {

std::string report_html(const Results& results);

}  // namespace farsync::sweep
