// A sweep's results, for people and for programs.
#pragma once

#include <string>

#include "cli/console.h"
#include "cli/sweep/results.h"

namespace farsync::cli {

Json settings_json(const sweep::Results& results);

// A line for each of the best trade-offs, up to a screenful.
std::string describe_best(const sweep::Results& results);

// "loss 1.35, ", or nothing if the value is unknown.
std::string metric_text(const sweep::Metric& metric, double value);

}  // namespace farsync::cli
