// The commands that only look.
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/status_view.h"
#include "cli/watch.h"
#include "coordinator/monitor/status_page.h"
#include "core/codec_settings.h"
#include "core/error.h"
#include "core/trace.h"
#include "core/whole_file.h"
#include "launch/launched.h"
#include "store/run_directory.h"
#include "store/safetensors.h"
#include "wan/reader.h"

namespace farsync::cli {
namespace {

Json export_here(const Target& target, const std::filesystem::path& output,
                 const ExportArguments& arguments) {
  std::optional<Step> step;
  if (arguments.step) step = Step{*arguments.step};
  const Snapshot snapshot = fetch_snapshot(target.where, step, target.security);
  const std::size_t tensors = write_safetensors(
      snapshot, arguments.part, *open_disk(output.parent_path()), output.filename());
  return {{"tensors", tensors}, {"round", snapshot.round.number}, {"step", snapshot.step.number}};
}

}  // namespace

void check(Console& console, const RunFileArguments& file) {
  const RunFile run = file.read();
  for (const std::string& warning : warnings_about(run.sync)) console.note("warning: " + warning);
  console.result(Json::parse(farsync::to_json(run)), to_toml(run));
}

void save_page(const std::filesystem::path& directory, const std::filesystem::path& output) {
  if (output.extension() != ".html") refuse("the output {:?} must end in .html", output.string());
  if (is_address(directory) || find_launch(directory)) {
    refuse("--html takes a run's directory: a live coordinator serves the page itself");
  }
  const bool real = holds_run(directory);
  write_whole_file(output, real ? saved_page(directory, fetch_status(directory),
                                             read_run_file(directory / kSettingsName))
                                : saved_page(directory, std::nullopt, {}));
}

void status(Console& console, const StatusArguments& arguments) {
  if (arguments.html) {
    save_page(arguments.target.name, *arguments.html);
    return console.result({{"file", *arguments.html}},
                          fmt::format("wrote {}\n", printable(*arguments.html)));
  }
  const Target target = reach(console, arguments.target);
  if (target.ended()) return status_from_disk(console, *target.cluster);
  const Status status =
      arguments.watch ? watch(console, target) : fetch_status(target.where, target.security);
  console.result(to_json(status), describe(status));
}

void export_model(Console& console, const ExportArguments& arguments) {
  const std::filesystem::path output = std::filesystem::absolute(arguments.output);
  if (output.extension() != ".safetensors") {
    refuse("the output {:?} must end in .safetensors", arguments.output);
  }
  if (!is_directory(output.parent_path())) {
    refuse("there is no directory {} to write in", output.parent_path().string());
  }
  const Target target = reach(console, arguments.target);
  Json result = target.ended() || (target.cluster && arguments.step)
                    ? export_from_disk(*target.cluster, output, arguments.part, arguments.step)
                    : export_here(target, output, arguments);
  result["file"] = arguments.output;
  console.result(result, fmt::format("wrote {} tensors to {}, as of round {} at step {}\n",
                                     result["tensors"].dump(), printable(arguments.output),
                                     result["round"].dump(), result["step"].dump()));
}

void trace(Console& console, const TraceArguments& arguments) {
  if (!arguments.output.ends_with(".json")) {
    refuse("the output {:?} must end in .json", arguments.output);
  }
  const events::Log log = events::read(arguments.directory);
  if (log.damaged_lines > 0) {
    console.note(fmt::format("warning: skipped {} damaged lines of {}", log.damaged_lines,
                             events::kFileName));
  }
  if (log.entries.empty()) refuse("the event log in {} has no events", arguments.directory);
  const events::Trace trace = events::to_trace(log.entries);
  write_whole_file(arguments.output, trace.json);
  console.result({{"file", arguments.output}, {"rounds", trace.rounds}},
                 fmt::format("wrote {} rounds to {}: open it at https://ui.perfetto.dev\n",
                             trace.rounds, printable(arguments.output)));
}

}  // namespace farsync::cli
