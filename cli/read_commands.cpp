// The commands that only look.
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/status_view.h"
#include "core/error.h"
#include "store/safetensors.h"
#include "wan/reader.h"

namespace farsync::cli {

void check(Console& console, const RunFileArguments& file) {
  const RunFile run = file.read();
  console.result(Json::parse(farsync::to_json(run)), to_toml(run));
}

void status(Console& console, const std::string& target) {
  const Status status = fetch_status(target);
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
  std::optional<Step> step;
  if (arguments.step) step = Step{*arguments.step};
  const Snapshot snapshot = fetch_snapshot(arguments.target, step);
  const std::size_t tensors = write_safetensors(
      snapshot, arguments.part, *open_disk(output.parent_path()), output.filename());
  console.result({{"file", arguments.output},
                  {"tensors", tensors},
                  {"round", snapshot.round.number},
                  {"step", snapshot.step.number}},
                 fmt::format("wrote {} tensors to {}, as of round {} at step {}\n", tensors,
                             printable(arguments.output), snapshot.round, snapshot.step));
}

}  // namespace farsync::cli
