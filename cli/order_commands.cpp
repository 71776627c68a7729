// The commands that change a run's course.
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/commands.h"
#include "core/error.h"
#include "launch/cluster.h"
#include "store/inspect.h"
#include "store/rewind.h"
#include "store/run_directory.h"
#include "wan/operator.h"

namespace farsync::cli {
namespace {

constexpr Seconds kExit{120}, kExitPoll{0.5};

// Until its cluster has seen the coordinator exit, `launch` would take the run for a live one.
void await_exit(Console& console, Cluster& cluster) {
  for (const Time deadline = monotonic_now() + kExit; monotonic_now() < deadline;) {
    try {
      if (!cluster.reach_coordinator()) return;
    } catch (const Error&) {
      // Ignored: it may have exited as it was being reached.
    }
    std::this_thread::sleep_for(kExitPoll);
  }
  console.note("warning: the coordinator has yet to exit, and until then `launch` will not resume");
}

void give(Console& console, const TargetArguments& arguments, const Message& order) {
  const Target target = reach(console, arguments);
  if (target.ended()) refuse("the run in {} is not running", arguments.name);
  const std::string answer = give_order(target.where, order, target.security);
  if (target.cluster && std::holds_alternative<Stop>(order)) await_exit(console, *target.cluster);
  console.result({{"answer", answer}}, printable(answer) + "\n");
}

void list_anchors(Console& console, const Disk& disk) {
  Json anchors = Json::array();
  std::string text = "Anchors are kept at these steps:\n";
  for (const KeptAnchor& anchor : kept_anchors(disk)) {
    anchors.push_back({{"step", anchor.step.number},
                       {"round", anchor.round.number},
                       {"milestone", anchor.milestone}});
    text += fmt::format("  {}{}\n", anchor.step, anchor.milestone ? " (a milestone)" : "");
  }
  const Step newest = read_status(disk).step;
  console.result(
      {{"anchors", anchors}, {"step", newest.number}},
      text + fmt::format(
                 "The log leads from the last few of them to step {}. Choose a step with --step.\n",
                 newest));
}

}  // namespace

void stop(Console& console, const OrderArguments& arguments) {
  give(console, arguments.target, Stop{});
}

void drain(Console& console, const OrderArguments& arguments) {
  give(console, arguments.target, Drain{arguments.region});
}

void set(Console& console, const OrderArguments& arguments) {
  give(console, arguments.target, Change{arguments.settings});
}

void rewind(Console& console, const RewindArguments& arguments) {
  const std::unique_ptr<Disk> disk = open_run(arguments.directory);
  if (!arguments.step) return list_anchors(console, *disk);
  if (live_address(arguments.directory)) {
    refuse("the run in {} is running: stop it first", arguments.directory);
  }
  RunDirectory directory(arguments.directory);
  const Step step = farsync::rewind(directory.disk(), Step{*arguments.step});
  console.result({{"step", step.number}},
                 fmt::format("The run will go on from step {} when it is next started.\n", step));
}

}  // namespace farsync::cli
