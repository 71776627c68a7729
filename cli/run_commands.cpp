// The commands that start processes of a run.
#include <fmt/chrono.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/status_view.h"
#include "coordinator/coordinator.h"
#include "core/error.h"
#include "launch/local_run.h"
#include "launch/node.h"
#include "wan/client.h"

namespace farsync::cli {

std::filesystem::path choose_directory(const std::optional<std::string>& asked,
                                       const RunFile& run) {
  if (asked && asked->empty()) refuse("--dir is empty");
  if (asked) return *asked;
  std::string name = run.name.substr(0, 64);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  // The process id keeps apart runs that start in the same second.
  return fmt::format("runs/{}-{:%Y%m%d-%H%M%S}-{}", name, fmt::localtime(std::time(nullptr)),
                     ::getpid());
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

Status run_with_progress(Console& console, const RunFile& run,
                         const std::filesystem::path& directory,
                         const std::vector<std::string>& command) {
  const LocalRun local{run,
                       directory,
                       command,
                       this_program(),
                       [&](Output output, std::string_view line) { console.line(output, line); },
                       [&](const Status& status) { console.progress(progress_line(status)); }};
  return run_locally(local);
}

Json run_result(const Status& status, const std::filesystem::path& directory) {
  Json result = {
      {"steps", status.step.number}, {"rounds", status.round.number}, {"dir", directory.string()}};
  result.update(to_json(status));
  return result;
}

void run(Console& console, const RunArguments& arguments) {
  const RunFile run = arguments.file.read();
  const std::filesystem::path directory = choose_directory(arguments.directory, run);
  const Status status = run_with_progress(console, run, directory, arguments.command);
  console.result(
      run_result(status, directory),
      fmt::format("{}The run is in {}\n", describe(status), printable(directory.string())));
}

void coordinator(Console& console, const CoordinatorArguments& arguments) {
  const RunFile run = arguments.file.read();
  const std::filesystem::path directory = choose_directory(arguments.directory, run);
  Coordinator coordinator({run, directory, Endpoint::parse(arguments.listen), arguments.insecure,
                           [&](const std::string& text, bool warning) {
                             console.note((warning ? "warning: " : "") + printable(text));
                           }});
  coordinator.quit_on_signals();
  console.note(fmt::format("listening on {}, logging to {}", coordinator.endpoint().text(),
                           printable(directory.string())));
  const Status status = coordinator.run();
  if (status.state != RunState::finished) fail("{}", status.reason);
  console.note(fmt::format("finished after {} rounds", status.round));
  console.result(run_result(status, directory), "");
}

void node(Console& console, const NodeArguments& arguments) {
  supervise_node({Endpoint::parse(arguments.coordinator), arguments.region,
                  arguments.insecure || insecure_by_environment(), arguments.host,
                  arguments.command,
                  [&](Output output, std::string_view line) { console.line(output, line); }});
  console.result({{"region", arguments.region}}, "");
}

}  // namespace farsync::cli
