// The `farsync` program: its arguments and its exit status.
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <span>

#include "cli/bench_sync_commands.h"
#include "cli/commands.h"
#include "cli/faults_command.h"
#include "cli/sim_commands.h"
#include "cli/whole_number.h"
#include "core/error.h"
#include "core/words.h"

namespace farsync::cli {
namespace {

class Program {
 public:
  // `command` is what follows "--". CLI11 never sees it, as it would split "[a,b]".
  Program(Console& console, std::vector<std::string> command)
      : console_(console), command_(std::move(command)) {
    app_.set_version_flag("--version", "farsync " FARSYNC_VERSION);
    app_.require_subcommand(1);
    add_demo();
    add_run();
    add_check();
    add_sim();
    add_tune();
    add_sweep();
    add_status();
    add_orders();
    add_export();
    add_trace();
    add_coordinator();
    add_node();
    add_bench();
  }

  void run(std::span<const std::string> arguments) {
    const std::string ask_for_help[] = {"--help"};
    if (arguments.empty() || arguments.front() == "help") arguments = ask_for_help;
    check_command_name(app_, arguments);
    try {
      app_.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return;
    } catch (const CLI::ParseError& error) {
      refuse("{} (see --help)", error.what());
    }
    action_();
  }

 private:
  enum class Takes { no_command, command, either };

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& summary,
                const std::function<void()>& action, Takes takes = Takes::no_command) {
    CLI::App& app = *parent.add_subcommand(name, summary);
    app.allow_extras();  // So that `refuse_extra` can say more than CLI11 would.
    app.add_flag("--json")->disable_flag_override()->description(
        "Print one JSON object, and all else to standard error");
    app.callback([=, this, &app] {
      for (const std::string& word : app.remaining()) refuse_extra(app, word, takes);
      if (takes == Takes::command && command_.empty()) {
        refuse("`{}` needs the training command after `--`, as in: -- python train.py", name);
      }
      if (takes == Takes::no_command && !command_.empty())
        refuse("`{}` takes nothing after `--`", name);
      action_ = action;
    });
    if (takes != Takes::no_command) {
      app.footer("The training command follows `--`. In it, {region} becomes the region's name.");
    }
    return app;
  }

  static void refuse_extra(const CLI::App& app, const std::string& word, Takes takes) {
    const std::string start = fmt::format("`{}` does not take {}", app.get_name(), in_quotes(word));
    std::vector<std::string_view> names;
    for (const CLI::Option* option : app.get_options()) {
      names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
    if (word.starts_with("--")) {
      const auto nearest = nearest_word(word.substr(2, word.find('=') - 2), names);
      if (nearest) refuse("{}: did you mean --{}?", start, *nearest);
    } else if (takes != Takes::no_command) {
      refuse("{}: put `--` before the training command", start);
    }
    refuse("{} (see --help)", start);
  }

  static void add_overrides(CLI::App& app, std::vector<std::string>& overrides) {
    app.add_option("--set", overrides, "Override a key of the run file, as in sync.every=100")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  static void add_run_file(CLI::App& app, RunFileArguments& file) {
    app.add_option("RUN.toml", file.path, "The run file")->required();
    add_overrides(app, file.overrides);
  }

  static void add_directory(CLI::App& app, std::optional<std::string>& directory) {
    app.add_option("--dir", directory, "The run's directory; by default a new one under ./runs");
  }

  static void add_target(CLI::App& app, std::string& target) {
    app.add_option("RUN", target, "A run's directory, or its coordinator's HOST:PORT")->required();
  }

  static void add_number(CLI::App& app, const std::string& name, auto& value, std::uint64_t least,
                         std::uint64_t most, const std::string& summary) {
    app.add_option(name, value, summary)
        ->transform(whole_number(least, most))
        ->capture_default_str();
  }

  void add_demo() {
    CLI::App& app = add(app_, "demo", "Train a small language model across an emulated long link",
                        [this] { demo(console_, demo_); });
    app.add_option("--text", demo_.text, "The file to train on, instead of the built-in text");
    add_number(app, "--regions", demo_.regions, 1, kMaxRegions, "How many regions");
    add_number(app, "--ranks", demo_.ranks, 1, 64, "How many ranks in each");
    add_number(app, "--steps", demo_.steps, 1, kMaxSteps, "How long to train");
    add_number(app, "--seed", demo_.seed, 0, INT64_MAX,
               "Chooses the first weights and the batches");
    CLI::Option* chaos = app.add_flag("--chaos", demo_.chaos,
                                      "Kill a rank, a region and the coordinator along the way");
    app.add_option("--baseline", demo_.baseline, "One region alone, or all the ranks as one region")
        ->transform(CLI::IsMember({"solo", "every-step"}, CLI::ignore_case))
        ->excludes(chaos);
    add_directory(app, demo_.directory);
    add_overrides(app, demo_.overrides);
  }

  void add_run() {
    run_.command = command_;
    CLI::App& app = add(
        app_, "run", "Run every region on this machine, over emulated links",
        [this] { cli::run(console_, run_); }, Takes::command);
    add_run_file(app, run_.file);
    add_directory(app, run_.directory);
  }

  void add_check() {
    add_run_file(add(app_, "check", "Validate a run file, and print its resolved settings",
                     [this] { check(console_, check_); }),
                 check_);
  }

  static void add_prediction(CLI::App& app, PredictionArguments& arguments) {
    add_run_file(app, arguments.file);
    app.add_option("--steps", arguments.steps, "How long to train; by default 10000")
        ->transform(whole_number(1, kMaxSteps));
    app.add_option("--from", arguments.from,
                   "Take step times, link speeds and compression from this run's directory");
  }

  void add_sim() {
    CLI::App& app =
        add(app_, "sim", "Predict a run's time, traffic and cost", [this] { sim(console_, sim_); });
    add_prediction(app, sim_);
    app.add_option("--duration", sim_.duration, "As many steps as take this long alone, like 30d");
    app.add_option("--exchange", sim_.exchange, "Through the coordinator, or as the papers count")
        ->transform(CLI::IsMember({"coordinator", "ring"}, CLI::ignore_case))
        ->capture_default_str();
    app.add_option("--dir", sim_.directory, "Write the event log to this directory");
  }

  void add_tune() {
    CLI::App& app = add(app_, "tune", "Recommend how to synchronise, and the coordinator's machine",
                        [this] { tune(console_, tune_); });
    add_prediction(app, tune_);
    app.add_option("--goal", tune_.goal, "The least utilization")->capture_default_str();
    app.add_option("--budget", tune_.budget, "The most egress, in US dollars a day");
    add_number(app, "--max-every", tune_.max_every, 1, 1'000'000, "The longest interval to advise");
  }

  void add_sweep() {
    sweep_.command = command_;
    CLI::App& app = add(
        app_, "sweep", "Simulate or train a grid of settings, and write a report",
        [this] { run_sweep(console_, sweep_); }, Takes::either);
    add_run_file(app, sweep_.file);
    app.add_option("--grid", sweep_.grid, "A key of the run file, or `regions`, and its values")
        ->type_name("KEY=A,B")
        ->allow_extra_args(false)
        ->required();
    add_number(app, "--seeds", sweep_.seeds, 1, 1000, "How many seeds, from the run file's on");
    app.add_flag("--demo", sweep_.demo, "Train the demo's model: the default with no command")
        ->excludes(app.add_flag("--sim", sweep_.sim,
                                "Simulate: the default if the file has model.parameters"));
    app.add_option("--steps", sweep_.steps, "How long to simulate, or to train the demo's model")
        ->transform(whole_number(1, kMaxSteps));
    app.add_option("--text", sweep_.text, "The file that the demo's model trains on");
    app.add_option("--metric", sweep_.metric, "The reported metric to judge by; by default loss");
    app.add_flag("--maximize", sweep_.maximize, "More of that metric is better");
    app.add_flag("--no-baselines", sweep_.no_baselines, "Leave out solo and every-step");
    app.add_flag("--keep-runs", sweep_.keep_runs, "Keep each run's whole directory, for `export`");
    app.add_option("--dir", sweep_.directory, "Where to write or resume; by default under ./runs");
  }

  void add_status() {
    add_target(
        add(app_, "status", "Show where a run stands", [this] { status(console_, target_); }),
        target_);
  }

  void add_orders() {
    add_target(add(app_, "stop", "End a live run at one step everywhere, so that it can resume",
                   [this] { stop(console_, order_); }),
               order_.target);

    CLI::App& draining =
        add(app_, "drain", "Take a region out of a live run, with its work handed in",
            [this] { drain(console_, order_); });
    add_target(draining, order_.target);
    draining.add_option("REGION", order_.region, "The region's name")->required();

    CLI::App& setting =
        add(app_, "set", "Change the interval, the codec or the outer optimizer of a live run",
            [this] { set(console_, order_); });
    add_target(setting, order_.target);
    setting.add_option("KEY=VALUE", order_.settings, "As in sync.every=100")->required();

    CLI::App& back = add(app_, "rewind", "Take a run that is not running back to an earlier anchor",
                         [this] { rewind(console_, rewind_); });
    back.add_option("D", rewind_.directory, "The run's directory")->required();
    back.add_option(
            "--step", rewind_.step,
            "Go on from the last anchor at or before this step; without it, list those kept")
        ->transform(whole_number(0, INT64_MAX));
  }

  void add_export() {
    CLI::App& app = add(app_, "export", "Write a run's model as a safetensors file",
                        [this] { export_model(console_, export_); });
    add_target(app, export_.target);
    app.add_option("OUT.safetensors", export_.output, "The file to write")->required();
    app.add_option("--part", export_.part, "Write this part, such as ema, instead of the model");
    app.add_option("--step", export_.step, "Write the last anchor at or before this step")
        ->transform(whole_number(0, INT64_MAX));
  }

  void add_trace() {
    CLI::App& app = add(app_, "trace", "Write a run's timeline as a trace that Perfetto opens",
                        [this] { trace(console_, trace_); });
    app.add_option("D", trace_.directory, "A real or simulated run's directory")->required();
    app.add_option("OUT.json", trace_.output, "The file to write")->required();
  }

  void add_coordinator() {
    CLI::App& app = add(app_, "coordinator", "Run the coordinator alone, until the run has ended",
                        [this] { coordinator(console_, coordinator_); });
    add_run_file(app, coordinator_.file);
    add_directory(app, coordinator_.directory);
    app.add_option("--listen", coordinator_.listen, "HOST:PORT, where port 0 is any that is free")
        ->capture_default_str();
    app.add_flag("--insecure", coordinator_.insecure, "Allow an address other than loopback");
    app.add_flag("--recover", coordinator_.recover,
                 "The run's directory was lost: take the newest anchor that a region holds");
  }

  void add_node() {
    node_.command = command_;
    CLI::App& app = add(
        app_, "node", "Start and supervise one node's ranks", [this] { node(console_, node_); },
        Takes::command);
    app.add_option("--coordinator", node_.coordinator, "HOST:PORT")
        ->envname("FARSYNC_COORDINATOR")
        ->required();
    app.add_option("--region", node_.region, "The region's name")
        ->envname("FARSYNC_REGION")
        ->required();
    app.add_option("--host", node_.host,
                   "The address at which the region's other nodes reach this one; by default the "
                   "one that reaches the coordinator");
    app.add_flag("--insecure", node_.insecure, "Allow a coordinator that is not on loopback");
  }

  void add_bench() {
    CLI::App& bench = *app_.add_subcommand("bench", "Measure a hot path beside its physical limit");
    bench.require_subcommand(1);
    CLI::App& codec = add(bench, "codec", "Each pass of each codec, on one thread",
                          [this] { bench_codec(console_, values_, instruction_set_); });
    codec.add_option("--values", values_, "How many values; by default 2^26");
    codec.add_option("--instruction-set", instruction_set_, "Such as AVX2; by default the best");
    add(bench, "gpu", "The int4 offer and adopt kernels, beside a copy on the same GPU", [this] {
      bench_gpu(console_, values_);
    }).add_option("--values", values_, "How many values; by default 1B");

    CLI::App& collectives = add(bench, "collectives", "The all-reduce on 2 ranks of this machine",
                                [this] { bench_collectives(console_, bench_); });
    collectives.add_option("--largest", bench_.largest, "The last size")->capture_default_str();

    CLI::App& wan = add(bench, "wan", "A blocking sync over real TCP, beside bare TCP; needs root",
                        [this] { bench_wan(console_, bench_); });
    wan.add_option("--values", bench_.values, "How many values; by default 2^26");
    wan.add_option("--idle", bench_.idle, "A pause before each timed round, such as 5s");
    add_overrides(wan, bench_.overrides);

    for (CLI::App* each : {&collectives, &wan}) {
      each->add_option("--rounds", bench_.rounds, "How many times to take the median of")
          ->transform(whole_number(1, 1000))
          ->capture_default_str();
      each->add_option("--peer", bench_.peers, "A command that measures another library")
          ->allow_extra_args(false);
    }

    CLI::App& scale = add(bench, "scale", "Time and memory with a large model, and with many ranks",
                          [this] { bench_scale(console_, bench_); });
    scale.add_option("--parameters", bench_.parameters, "Measured after a tenth of it; 0 for none")
        ->capture_default_str();
    scale.add_option("--ranks", bench_.ranks, "Light ranks, in 8 regions; 0 for none")
        ->transform(whole_number(0, kMaxRegionRanks))
        ->capture_default_str();
    CLI::App& faults = add(bench, "faults", "Seeded runs under faults, held to the promises",
                           [this] { bench_faults(console_, faults_); });
    CLI::Option* seeds = faults.add_option("--seeds", faults_.seeds, "How many; by default 100000")
                             ->transform(whole_number(1, 1'000'000'000));
    CLI::Option* first = faults.add_option("--first", faults_.first, "The first of them")
                             ->transform(whole_number(0, INT64_MAX));
    faults
        .add_option("--replay", faults_.replay, "Run this seed alone, and print all that happens")
        ->transform(whole_number(0, UINT64_MAX))
        ->excludes(seeds, first);
  }

  static void check_command_name(const CLI::App& parent, std::span<const std::string> words) {
    std::vector<std::string_view> names;
    for (const CLI::App* each : parent.get_subcommands({})) {
      if (!words.empty() && each->get_name() == words[0])
        return check_command_name(*each, words.subspan(1));
      names.emplace_back(each->get_name());
    }
    if (names.empty() || (!words.empty() && words[0].starts_with('-'))) return;
    if (words.empty())
      refuse("`{}` needs one of these: {} (see --help)", parent.get_name(), listed(names));
    if (const auto nearest = nearest_word(words[0], names)) {
      refuse("there is no command {}: did you mean `{}`?", in_quotes(words[0]), *nearest);
    }
    refuse("there is no command {}, only {}", in_quotes(words[0]), listed(names));
  }

  Console& console_;
  const std::vector<std::string> command_;
  CLI::App app_{"Train one model in several regions.", "farsync"};
  std::function<void()> action_;

  DemoArguments demo_;
  RunArguments run_;
  RunFileArguments check_;
  SimArguments sim_;
  TuneArguments tune_;
  std::string target_;
  OrderArguments order_;
  RewindArguments rewind_;
  ExportArguments export_;
  SweepArguments sweep_;
  TraceArguments trace_;
  CoordinatorArguments coordinator_;
  NodeArguments node_;
  FaultsArguments faults_;
  std::optional<std::string> values_, instruction_set_;
  BenchArguments bench_;
};

// A coordinator has a socket or more for every rank.
void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace farsync::cli

int main(int argc, char** argv) {
  using namespace farsync;
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  cli::allow_many_files();

  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto dashes = std::ranges::find(words, "--");
  const std::span<const std::string> arguments(words.begin(), dashes);
  cli::Console console(std::ranges::count(arguments, "--json") > 0);
  try {
    cli::Program(console, {dashes == words.end() ? dashes : dashes + 1, words.end()})
        .run(arguments);
    return 0;
  } catch (const Error& error) {
    console.error(error.what());
    return error.cause() == Error::Cause::bad_input ? 2 : 1;
  } catch (const std::exception& error) {
    console.error(error.what());
    return 1;
  }
}
