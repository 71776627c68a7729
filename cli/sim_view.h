// Predictions and advice, as text and as JSON.
#pragma once

#include <span>
#include <string>

#include "cli/console.h"
#include "sims/tuner.h"

namespace farsync::cli {

Json to_json(const sims::Result& result);
Json to_json(const sims::Advice& advice);

std::string describe(const RunFile& run, sims::Exchange exchange, const sims::Result& result);
std::string describe(const sims::Goal& goal, const sims::Advice& advice);

// A blank line, the heading and the lines beneath it, or nothing if there are none.
std::string section(std::string_view heading, std::span<const std::string> lines);

}  // namespace farsync::cli
