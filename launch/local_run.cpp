#include "launch/local_run.h"

#include <csignal>
#include <list>
#include <optional>

#include "launch/children.h"
#include "launch/node.h"
#include "store/run_directory.h"
#include "wan/client.h"
#include "wan/emulator.h"
#include "wan/reader.h"

namespace farsync {
namespace {

constexpr int kMaxLocalRanks = 512;
constexpr Seconds kAddressPoll{0.01}, kProgressPeriod{0.5}, kStartup{60};
constexpr Seconds kLastWords{0.2};
constexpr Seconds kGrace{5};  // Longer than a node takes to end its own ranks.

int total_ranks(const RunFile& run) {
  int ranks = 0;
  for (const RegionSettings& region : run.regions) ranks += region.ranks();
  return ranks;
}

// The links have a thread of their own, so that a slow terminal does not add to their delay.
class Launcher {
 public:
  explicit Launcher(const LocalRun& options) : options_(options) {}
  ~Launcher() { network_.stop(); }

  Status run() {
    loop_.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int signal) {
      if (!failure_)
        failure_.emplace(Error::Cause::failed, "the run was ended by " + signal_name(signal));
      terminate();
    });
    start_coordinator();
    loop_.run();
    if (failure_) throw Error(*failure_);
    return fetch_status(options_.directory);
  }

 private:
  void start_coordinator() {
    RunFile run = options_.run;
    for (RegionSettings& region : run.regions) {
      if (region.state_dir.empty())
        region.state_dir = absolute(options_.directory / "state" / region.name);
    }
    start("the coordinator", "[coordinator] ",
          {.arguments = {"coordinator", "/dev/stdin", "--listen", "127.0.0.1:0", "--dir",
                         absolute(options_.directory)},
           .input = to_toml(run)});
    await_coordinator(monotonic_now() + kStartup);
  }

  void await_coordinator(Time deadline) {
    if (const std::optional<std::string> address = live_address(options_.directory)) {
      start_nodes(Endpoint::parse(*address));
      follow_progress(Endpoint::parse(*address));
    } else if (monotonic_now() < deadline) {
      timer_.after(kAddressPoll, [this, deadline] { await_coordinator(deadline); });
    } else {
      fail("the coordinator did not start to listen");
    }
  }

  void start_nodes(const Endpoint& coordinator) {
    const int threads = std::max(1, usable_cores() / total_ranks(options_.run));
    for (const RegionSettings& region : options_.run.regions) {
      const Endpoint address =
          region.link == Link{}
              ? coordinator
              : links_.emplace_back(network_, region.link, coordinator).near_end();
      Command node{
          .arguments = {"node", "--coordinator", address.text(), "--region", region.name, "--"},
          .defaults = {{"UCX_NET_DEVICES", "lo"},
                       {"GLOO_SOCKET_IFNAME", "lo"},
                       {"OMP_NUM_THREADS", std::to_string(threads)}}};
      node.arguments.insert(node.arguments.end(), options_.command.begin(), options_.command.end());
      for (int i = 0; i < region.nodes; ++i) {
        start("a node supervisor of region " + region.name, "[" + region.name + "] ", node);
      }
    }
    network_.run_in_background();
  }

  void follow_progress(const Endpoint& coordinator) {
    const auto show = [this](const Message& message) {
      if (const auto* status = std::get_if<Status>(&message)) options_.show_progress(*status);
    };
    // If the coordinator is lost, its exit will say why.
    reader_.emplace(loop_, Client::Options{coordinator},
                    Client::Handlers{show, [](const Error&) {}});
    timer_.every(kProgressPeriod, [this] { reader_->send(StatusRequest{}); });
  }

  void start(const std::string& name, const std::string& label, Command command) {
    command.arguments.insert(command.arguments.begin(), options_.program);
    command.orphan_signal = SIGTERM;
    const auto error = std::make_shared<std::string>();
    const auto print = [this, label, error](Output output, std::string_view line) {
      if (line.starts_with('[')) {  // A rank's, and labelled already.
        options_.print(output, line);
      } else if (line.starts_with(kErrorPrefix)) {  // They all give the same cause: say it once.
        *error = line.substr(kErrorPrefix.size());
      } else if (!terminating_) {
        options_.print(output, label + std::string(line));
      }
    };
    const auto exited = [this, name, error](Exit exit) {
      on_exit(exit, error->empty() ? name + " " + exit.describe() : *error);
    };
    children_.spawn(command, {print, exited});
  }

  void on_exit(Exit exit, const std::string& description) {
    if (!exit.ok() && !failure_) {
      const bool refused = exit.status == static_cast<int>(Error::Cause::bad_input);
      failure_.emplace(refused ? Error::Cause::bad_input : Error::Cause::failed, description);
      // Without a coordinator the nodes end by themselves, and their ranks may have more to say.
      timer_.after(live_address(options_.directory) ? kLastWords : kGrace, [this] { terminate(); });
    }
    if (children_.empty()) loop_.stop();
  }

  void terminate() {
    terminating_ = true;
    timer_.cancel();
    children_.terminate(kGrace);
  }

  const LocalRun& options_;
  EventLoop loop_, network_;
  std::list<EmulatedLink> links_;
  Children children_{loop_};
  Timer timer_{loop_};
  std::optional<Client> reader_;

  std::optional<Error> failure_;
  bool terminating_ = false;
};

void check_runnable(const LocalRun& run) {
  if (const int ranks = total_ranks(run.run); ranks > kMaxLocalRanks) {
    refuse("the run has {} ranks, and the limit on one machine is {}: try --set region.nodes=1",
           ranks, kMaxLocalRanks);
  }
  for (const RegionSettings& region : run.run.regions) {
    if (region.device != DeviceKind::cpu) {
      refuse(
          "region {} wants {} devices, and this version trains on CPUs: try --set "
          "region.device=cpu",
          region.name, name_of(region.device));
    }
    find_program(
        rank_command({.region = region.name, .command = run.command}, {.env = region.env}, 0));
  }
  check_unused(run.directory);
}

}  // namespace

Status run_locally(const LocalRun& run) {
  check_runnable(run);
  return Launcher(run).run();
}

}  // namespace farsync
