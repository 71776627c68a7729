// The commands that predict a run.
#pragma once

#include "cli/commands.h"

namespace farsync::cli {

struct PredictionArguments {
  RunFileArguments file;
  std::optional<std::string> from;
  std::optional<std::int64_t> steps;
};

struct SimArguments : PredictionArguments {
  std::optional<std::string> duration, directory;
  std::string exchange = "coordinator";
};
void sim(Console& console, const SimArguments& arguments);

struct TuneArguments : PredictionArguments {
  std::string goal = "0.95";
  std::optional<std::string> budget;
  std::int64_t max_every = 1000;
};
void tune(Console& console, const TuneArguments& arguments);

}  // namespace farsync::cli
