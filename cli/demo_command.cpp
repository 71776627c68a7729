// `demo` is `run` with a run file of its own, and farsync-demo-trainer as the command.
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/demo/text.h"
#include "cli/status_view.h"
#include "core/error.h"
#include "core/units.h"

namespace farsync::cli {
namespace {

// On two cores a step takes about 15 ms, so this hides a round trip. More would cost loss.
constexpr std::int64_t kOverlap = 12;

RunFile parse_demo(const DemoArguments& arguments, std::string_view sync) {
  std::string text = fmt::format("name = 'demo'\nseed = {}\n{}\n", arguments.seed, sync);
  text += "[wan]\nrtt = '100ms'\nbandwidth = '100Mbit/s'\n";
  for (int i = 0; i < arguments.regions; ++i) {
    constexpr std::string_view kNames[] = {"us", "eu", "asia"};
    const std::string name =
        i < std::ssize(kNames) ? std::string(kNames[i]) : fmt::format("region{}", i + 1);
    text += fmt::format("[[region]]\nname = '{}'\nranks_per_node = {}\n", name, arguments.ranks);
  }
  return parse_run_file(text, "demo", arguments.overrides);
}

// Like any default, the overlap shrinks to fit an interval that the user sets.
RunFile demo_run(const DemoArguments& arguments) {
  const std::int64_t every = parse_demo(arguments, "").sync.every;
  return parse_demo(arguments, fmt::format("sync.overlap = {}", std::min(kOverlap, every / 2)));
}

// One region, whose rounds only copy its weights to the anchor. That is plain training.
RunFile baseline_of(RunFile run, const std::string& baseline) {
  RegionSettings region = run.regions.front();
  if (baseline == "every-step") {
    region.nodes = 1;
    region.ranks_per_node = 0;
    for (const RegionSettings& each : run.regions) region.ranks_per_node += each.ranks();
  }
  region.link = run.wan = {};
  run.regions = {region};
  run.sync = {.every = 1000,
              .fragments = 1,
              .overlap = 0,
              .codec = Codec::fp32,
              .timeout = run.sync.timeout};
  run.outer = {.lr = 1, .momentum = 0};
  return run;
}

std::string introduce(const RunFile& run, const DemoArguments& arguments) {
  const RegionSettings& first = run.regions.front();
  const std::string training = fmt::format(
      "Training a byte-level transformer on {} for {} steps",
      arguments.text ? printable(*arguments.text) : "the King James Bible", arguments.steps);
  if (arguments.baseline) {
    return fmt::format("{}, as the {} baseline: one region of {} ranks.", training,
                       *arguments.baseline, first.ranks());
  }
  return fmt::format("{}: {} regions of {} ranks, {} from the coordinator at {}.", training,
                     run.regions.size(), first.ranks(), format_duration(*first.link.rtt),
                     format_bandwidth(*first.link.bits_per_second));
}

}  // namespace

void demo(Console& console, const DemoArguments& arguments) {
  const RunFile regions = demo_run(arguments);
  const RunFile run = arguments.baseline ? baseline_of(regions, *arguments.baseline) : regions;
  const std::filesystem::path directory = choose_directory(arguments.directory, run);
  const std::filesystem::path result_file = absolute(directory / "demo-result.json");
  std::vector<std::string> command = {this_program().replace_filename("farsync-demo-trainer"),
                                      "--steps",
                                      std::to_string(arguments.steps),
                                      "--seed",
                                      std::to_string(run.seed),
                                      "--result",
                                      result_file};
  if (arguments.text) {
    demo::read_text(*arguments.text);
    command.insert(command.end(), {"--text", std::filesystem::canonical(*arguments.text)});
  }

  console.note(introduce(run, arguments));
  const Status status = run_with_progress(console, run, directory, command);
  Json result = run_result(status, directory);
  result.update(Json::parse(std::ifstream(result_file)));

  std::string text =
      fmt::format("{}\n{}\n\nHeld-out loss: {:.3f} nats per byte\n", describe(status),
                  result["sample"].get<std::string>(), result["loss"].get<double>());
  if (!arguments.baseline) {
    // Each region would send its fp32 gradients up, and get their mean back, in every step.
    const double every_step = 2.0 * sizeof(float) * static_cast<double>(status.parameters) *
                              static_cast<double>(arguments.steps) *
                              static_cast<double>(run.regions.size());
    const auto sent = static_cast<double>(status.wan_bytes());
    result["every_step_bytes"] = static_cast<std::uint64_t>(every_step);
    text += fmt::format(
        "Sent between regions: {}. Gradients at every step would be {}, {:.3g} times as much.\n",
        format_bytes(sent), format_bytes(every_step), every_step / sent);
  }
  console.result(result, text + fmt::format("The run is in {}\n", printable(directory.string())));
}

}  // namespace farsync::cli
