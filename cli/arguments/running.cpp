// The arguments of the commands that start processes of a run.
#include "cli/parser.h"

namespace farsync::cli {
namespace {

void add_monitor(CLI::App& app, MonitorArguments& monitor) {
  app.add_option("--page", monitor.page, "The status page's HOST:PORT on loopback, or `off`")
      ->capture_default_str();
  app.add_option("--metrics", monitor.metrics,
                 "The HOST:PORT of /metrics, /healthz and /readyz, or `off`")
      ->capture_default_str();
}

void add_demo(Parser& parser) {
  auto& arguments = parser.keep<DemoArguments>();
  CLI::App& app = parser.add("demo", "Train a small language model across an emulated long link",
                             [&](Console& console) { demo(console, arguments); });
  app.add_option("--text", arguments.text, "The file to train on, instead of the built-in text");
  add_number(app, "--regions", arguments.regions, 1, kMaxRegions, "How many regions");
  add_number(app, "--ranks", arguments.ranks, 1, 64, "How many ranks in each");
  add_number(app, "--steps", arguments.steps, 1, kMaxSteps, "How long to train");
  add_number(app, "--seed", arguments.seed, 0, INT64_MAX,
             "Chooses the first weights and the batches");
  CLI::Option* chaos = app.add_flag("--chaos", arguments.chaos,
                                    "Kill a rank, a region and the coordinator along the way");
  app.add_option("--baseline", arguments.baseline,
                 "One region alone, or all the ranks as one region")
      ->transform(CLI::IsMember({"solo", "every-step"}, CLI::ignore_case))
      ->excludes(chaos);
  add_directory(app, arguments.directory);
  add_overrides(app, arguments.overrides);
  add_monitor(app, arguments.monitor);
}

void add_run(Parser& parser) {
  auto& arguments = parser.keep<RunArguments>();
  arguments.command = parser.command();
  CLI::App& app = parser.add(
      "run", "Run every region on this machine, over emulated links",
      [&](Console& console) { cli::run(console, arguments); }, Takes::command);
  add_run_file(app, arguments.file);
  add_directory(app, arguments.directory);
  add_monitor(app, arguments.monitor);
}

void add_coordinator(Parser& parser) {
  auto& arguments = parser.keep<CoordinatorArguments>();
  CLI::App& app = parser.add("coordinator", "Run the coordinator alone, until the run has ended",
                             [&](Console& console) { coordinator(console, arguments); });
  add_run_file(app, arguments.file);
  add_directory(app, arguments.directory);
  app.add_option("--listen", arguments.listen, "HOST:PORT, where port 0 is any that is free")
      ->capture_default_str();
  add_security(app, arguments.security, "the coordinator's");
  app.add_flag("--recover", arguments.recover,
               "The run's directory was lost: take the newest anchor that a region holds");
  add_monitor(app, arguments.monitor);
}

void add_node(Parser& parser) {
  auto& arguments = parser.keep<NodeArguments>();
  arguments.command = parser.command();
  CLI::App& app = parser.add(
      "node", "Start and supervise one node's ranks",
      [&](Console& console) { node(console, arguments); }, Takes::command);
  app.add_option("--coordinator", arguments.coordinator, "HOST:PORT")
      ->envname("FARSYNC_COORDINATOR")
      ->required();
  app.add_option("--region", arguments.region, "The region's name")
      ->envname("FARSYNC_REGION")
      ->required();
  app.add_option("--host", arguments.host,
                 "The address at which the region's other nodes reach this one; by default the "
                 "one that reaches the coordinator");
  add_security(app, arguments.security, "the region's");
}

}  // namespace

void add_running(Parser& parser) {
  add_demo(parser);
  add_run(parser);
  add_coordinator(parser);
  add_node(parser);
}

}  // namespace farsync::cli
