#include "launch/node.h"

#include <csignal>
#include <optional>

#include "launch/children.h"
#include "wan/client.h"

namespace farsync {
namespace {

// Ranks hear of a failure from the coordinator too, and get this long to say what they know of it.
constexpr Seconds kLastWords{2};
constexpr Seconds kGrace{2};

std::string with_region(std::string text, const std::string& region) {
  constexpr std::string_view kMark = "{region}";
  for (auto at = text.find(kMark); at != text.npos; at = text.find(kMark, at + region.size())) {
    text.replace(at, kMark.size(), region);
  }
  return text;
}

// The coordinator's connection has a thread of its own, so that it stays alive while nobody reads
// what this process prints.
class Node {
 public:
  explicit Node(const NodeOptions& options)
      : options_(options),
        client_(network_,
                {options.coordinator, Role::node, options.region, options.insecure,
                 kCoordinatorStartup},
                {[this](const Message& message) { receive(message); },
                 [this](const Error& error) { loop_.post([this, error] { on_verdict(error); }); },
                 [this](const std::string& notice) { options_.print(Output::err, notice); }}) {
    client_.when_connected([this] { enlist(); });
    loop_.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int signal) { on_signal(signal); });
    network_.run_in_background();
  }

  ~Node() { network_.stop(); }

  void run() {
    loop_.run();
    if (failure_) throw Error(*failure_);
  }

 private:
  // ---- On the network's thread

  void enlist() try {
    const std::string host = options_.host.empty() ? client_.local_host() : options_.host;
    client_.send(Enlist{host, free_port(client_.local_host())});
  } catch (const Error& error) {
    loop_.post([this, error] { on_verdict(error); });
  }

  void receive(const Message& message) {
    if (const auto* placement = std::get_if<Placement>(&message)) {
      loop_.post([this, placement = *placement] { start_ranks(placement); });
    } else if (std::holds_alternative<Finished>(message)) {
      client_.close();
      loop_.post([this] { on_verdict(std::nullopt); });
    } else {
      fail("it sent a message that is not meant for nodes");
    }
  }

  // ---- On the main thread

  void start_ranks(const Placement& placement) try {
    for (int local = 0; local < placement.ranks_per_node && !failure_; ++local) {
      const int rank = placement.node * placement.ranks_per_node + local;
      const auto print = [this, rank](Output output, std::string_view line) {
        options_.print(output, fmt::format("[{}/{}] {}", options_.region, rank, line));
      };
      children_.spawn(rank_command(options_, placement, local),
                      {print, [this, rank](Exit exit) { on_exit(rank, exit); }});
    }
  } catch (const Error& error) {
    give_up(error);
  }

  void on_exit(int rank, Exit exit) {
    const std::string what =
        fmt::format("rank {} of region {} {}", rank, options_.region, exit.describe());
    if (!exit.ok()) {
      if (!terminating_) options_.print(Output::err, what);
      give_up({Error::Cause::failed, what});
    } else if (!judged_) {
      // If the run has in fact finished, word of that is on its way, and this is ignored.
      tell(what + " before the run finished: a trainer must join it, and call finish() at its end");
    }
    stop_if_over();
  }

  void on_verdict(const std::optional<Error>& failure) {
    // The coordinator knows which fault came first. A rank's exit may only have followed from it.
    if (failure && !judged_) {
      give_up(*failure);
      failure_ = failure;
    }
    judged_ = true;
    stop_if_over();
  }

  void on_signal(int signal) {
    give_up({Error::Cause::failed, fmt::format("a node of region {} was ended by {}",
                                               options_.region, signal_name(signal))});
    judged_ = true;
    terminate();
    stop_if_over();
  }

  void give_up(const Error& error) {
    if (failure_) return;
    failure_ = error;
    tell(error.what());
    timer_.after(kLastWords, [this] { terminate(); });
  }

  void tell(const std::string& reason) {
    network_.post([this, reason] { client_.send(Failure{reason}); });
  }

  void terminate() {
    terminating_ = true;
    timer_.cancel();
    children_.terminate(kGrace);
  }

  void stop_if_over() {
    if (judged_ && children_.empty()) loop_.stop();
  }

  const NodeOptions& options_;
  EventLoop loop_, network_;
  Children children_{loop_};
  Timer timer_{loop_};
  Client client_;

  std::optional<Error> failure_;
  bool judged_ = false;  // The coordinator has had its last word.
  bool terminating_ = false;
};

}  // namespace

void supervise_node(const NodeOptions& options) { Node(options).run(); }

Command rank_command(const NodeOptions& options, const Placement& placement, int local_rank) {
  Command command{
      .settings = placement.env, .defaults = {{"PYTHONUNBUFFERED", "1"}}, .orphan_signal = SIGKILL};
  for (const std::string& argument : options.command) {
    command.arguments.push_back(with_region(argument, options.region));
  }
  Environment& env = command.settings;
  env["FARSYNC_COORDINATOR"] = options.coordinator.text();
  env["FARSYNC_REGION"] = options.region;
  if (options.insecure) env["FARSYNC_INSECURE"] = "1";
  if (!placement.state_dir.empty()) env["FARSYNC_STATE_DIR"] = placement.state_dir;
  env["RANK"] = std::to_string(placement.node * placement.ranks_per_node + local_rank);
  env["WORLD_SIZE"] = std::to_string(placement.nodes * placement.ranks_per_node);
  env["LOCAL_RANK"] = std::to_string(local_rank);
  env["LOCAL_WORLD_SIZE"] = std::to_string(placement.ranks_per_node);
  env["GROUP_RANK"] = std::to_string(placement.node);
  env["MASTER_ADDR"] = placement.master.host;
  env["MASTER_PORT"] = std::to_string(placement.master.port);
  env["TORCHELASTIC_RUN_ID"] = placement.run;
  return command;
}

}  // namespace farsync
