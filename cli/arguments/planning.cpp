// The arguments of the commands that help to choose settings.
#include "cli/parser.h"
#include "cli/sim_commands.h"

namespace farsync::cli {
namespace {

void add_check(Parser& parser) {
  auto& arguments = parser.keep<RunFileArguments>();
  add_run_file(parser.add("check", "Validate a run file, and print its resolved settings",
                          [&](Console& console) { check(console, arguments); }),
               arguments);
}

void add_prediction(CLI::App& app, PredictionArguments& arguments) {
  add_run_file(app, arguments.file);
  app.add_option("--steps", arguments.steps, "How long to train; by default 10000")
      ->transform(whole_number(1, kMaxSteps));
  app.add_option("--from", arguments.from,
                 "Take step times, link speeds and compression from this run's directory");
}

void add_sim(Parser& parser) {
  auto& arguments = parser.keep<SimArguments>();
  CLI::App& app = parser.add("sim", "Predict a run's time, traffic and cost",
                             [&](Console& console) { sim(console, arguments); });
  add_prediction(app, arguments);
  app.add_option("--duration", arguments.duration,
                 "As many steps as take this long alone, like 30d");
  app.add_option("--exchange", arguments.exchange,
                 "Through the coordinator, or as the papers count")
      ->transform(CLI::IsMember({"coordinator", "ring"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_option("--dir", arguments.directory, "Write the event log to this directory");
}

void add_tune(Parser& parser) {
  auto& arguments = parser.keep<TuneArguments>();
  CLI::App& app = parser.add("tune", "Recommend how to synchronise, and the coordinator's machine",
                             [&](Console& console) { tune(console, arguments); });
  add_prediction(app, arguments);
  app.add_option("--goal", arguments.goal, "The least utilization")->capture_default_str();
  app.add_option("--budget", arguments.budget, "The most egress, in US dollars a day");
  add_number(app, "--max-every", arguments.max_every, 1, 1'000'000,
             "The longest interval to advise");
}

void add_sweep(Parser& parser) {
  auto& arguments = parser.keep<SweepArguments>();
  arguments.command = parser.command();
  CLI::App& app = parser.add(
      "sweep", "Simulate or train a grid of settings, and write a report",
      [&](Console& console) { run_sweep(console, arguments); }, Takes::either);
  add_run_file(app, arguments.file);
  app.add_option("--grid", arguments.grid, "A key of the run file, or `regions`, and its values")
      ->type_name("KEY=A,B")
      ->allow_extra_args(false)
      ->required();
  add_number(app, "--seeds", arguments.seeds, 1, 1000, "How many seeds, from the run file's on");
  app.add_flag("--demo", arguments.demo, "Train the demo's model: the default with no command")
      ->excludes(app.add_flag("--sim", arguments.sim,
                              "Simulate: the default if the file has model.parameters"));
  app.add_option("--steps", arguments.steps, "How long to simulate, or to train the demo's model")
      ->transform(whole_number(1, kMaxSteps));
  app.add_option("--text", arguments.text, "The file that the demo's model trains on");
  app.add_option("--metric", arguments.metric, "The reported metric to judge by; by default loss");
  app.add_flag("--maximize", arguments.maximize, "More of that metric is better");
  app.add_flag("--no-baselines", arguments.no_baselines, "Leave out solo and every-step");
  app.add_flag("--keep-runs", arguments.keep_runs, "Keep each run's whole directory, for `export`");
  app.add_option("--dir", arguments.directory, "Where to write or resume; by default under ./runs");
}

}  // namespace

void add_planning(Parser& parser) {
  add_check(parser);
  add_sim(parser);
  add_tune(parser);
  add_sweep(parser);
}

}  // namespace farsync::cli
