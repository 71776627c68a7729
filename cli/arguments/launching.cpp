// The arguments of the commands that put a run on clusters.
#include "cli/launch_commands.h"
#include "cli/parser.h"

namespace farsync::cli {
namespace {

void add_launch(Parser& parser) {
  auto& arguments = parser.keep<LaunchArguments>();
  arguments.command = parser.command();
  CLI::App& app = parser.add(
      "launch", "Start a run on clusters, or bring a launched one up to date",
      [&](Console& console) { launch(console, arguments); }, Takes::command);
  add_run_file(app, arguments.file);
  app.add_option("--on", arguments.platform, "What the regions' `cluster`s are")
      ->transform(CLI::IsMember({"ray", "kubernetes"}, CLI::ignore_case))
      ->required();
  app.add_option("--image", arguments.image, "On Kubernetes, for all that have no `image`");
  app.add_option("--dir", arguments.directory,
                 "Where its record and credentials are kept; by default runs/NAME");
  app.add_flag("--dry-run", arguments.dry_run, "Print what would be sent, without secrets");
}

void add_launched(Parser& parser) {
  auto& arguments = parser.keep<LaunchedArguments>();
  arguments.command = parser.command();
  const auto add = [&](const std::string& name, const std::string& summary, auto action,
                       Takes takes = Takes::no_command) -> CLI::App& {
    CLI::App& app = parser.add(
        name, summary, [&arguments, action](Console& console) { action(console, arguments); },
        takes);
    app.add_option("D", arguments.directory, "The launch's directory")->required();
    return app;
  };

  CLI::App& reading = add("logs", "Print a launched run's output", logs);
  reading.add_option("REGION", arguments.region, "Whose; by default the coordinator's");
  reading.add_flag("-f,--follow", arguments.follow, "Go on printing until it ends");

  add("shell", "Open a shell on a new node like those of a launched region", shell, Takes::either)
      .footer("A command after `--` is run instead of the shell.")
      ->add_option("REGION", arguments.region, "The region's name")
      ->required();

  add("remove", "Take a launched run off its clusters", remove)
      .add_flag("--disks", arguments.disks, "Erase what it has stored too, the model included");
}

}  // namespace

void add_launching(Parser& parser) {
  add_launch(parser);
  add_launched(parser);
}

}  // namespace farsync::cli
