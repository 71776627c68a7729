#include "cli/demo/setup.h"

#include "cli/demo/text.h"

namespace farsync::demo {

std::optional<std::string> checked_text(const std::optional<std::string>& path) {
  if (!path) return std::nullopt;
  read_text(*path);
  return std::filesystem::canonical(*path);
}

std::vector<std::string> trainer_command(std::filesystem::path program,
                                         const std::filesystem::path& directory, std::int64_t steps,
                                         std::uint64_t seed,
                                         const std::optional<std::string>& text) {
  std::vector<std::string> command = {program.replace_filename("farsync-demo-trainer"),
                                      "--steps",
                                      std::to_string(steps),
                                      "--seed",
                                      std::to_string(seed),
                                      "--result",
                                      absolute(directory / kResultName)};
  if (text) command.insert(command.end(), {"--text", *text});
  return command;
}

RunFile baseline_of(RunFile run, std::string_view baseline) {
  RegionSettings region = run.regions.front();
  if (baseline == "every-step") {
    region.nodes = 1;
    region.ranks_per_node = 0;
    for (const RegionSettings& each : run.regions) region.ranks_per_node += each.ranks();
  }
  region.link = run.wan = {};
  run.events.clear();
  run.regions = {region};
  run.coordinator = {region.location, run.coordinator.wait};
  run.sync = {.every = 1000,
              .fragments = 1,
              .overlap = 0,
              .codec = Codec::fp32,
              .timeout = run.sync.timeout};
  run.outer = {.lr = 1, .momentum = 0};
  return run;
}

}  // namespace farsync::demo
