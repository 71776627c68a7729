// Drives a rank's state machine. Sockets and the codecs' host stage run on threads beside the
// trainer's, to which the session hands only the work that touches the weights.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "device/backend.h"
#include "region_agent/collectives/collectives.h"
#include "rounds/rank_machine.h"
#include "rounds/stopwatch.h"
#include "wan/client.h"

namespace farsync {

class Session {
 public:
  struct Options {
    Client::Options client;
    int rank = 0, ranks = 1;
    std::int64_t incarnation = 0;
    std::function<void()> while_waiting;  // Every 100 ms on a waiting thread. It throws to give up.
  };

  struct Figures {
    Round round;
    Digest digest = 0;
    Seconds round_trip{};
    Traffic traffic;
    int streams = 0;
  };

  using Stage = std::function<Payload(const Payload& codes)>;

  // Returns once the coordinator has welcomed this rank.
  explicit Session(Options options);
  ~Session();

  const Welcome& welcome() const { return welcome_; }

  // These are for the trainer's thread. They throw once the session has failed.
  std::vector<std::string> meet(const std::string& address);
  rank::Effect next_work();
  void check() const;

  // Any thread may call the rest. `codes_ready` is when the codes that the event holds may be read.
  void handle(rank::Event event, const Event& codes_ready = {});

  // Does `work` on another thread once `after` has happened, and handles what it returns.
  void beside(std::function<rank::Event()> work, const Event& after = {});

  // Each chunk of an update goes through this once it is unpacked. To be set before joining.
  void stage_with(Stage stage) { stage_ = std::move(stage); }

  // What `ask` makes of the machine.
  auto inspect(const auto& ask) const {
    const std::lock_guard lock(mutex_);
    return ask(machine_);
  }

  Figures figures() const;

  // Changes the report that rank 0 sends now and then.
  void update_report(const auto& change) {
    const std::lock_guard lock(mutex_);
    change(report_);
    report_changed_ = true;
  }
  void report_now();

  // Ends the session, and tells the coordinator why. The first call counts.
  void fail(const Error& error);

  // Ends it, and leaves the region's other ranks to come to the same end by themselves.
  void end(const Error& why);

  // From now on, a failure also aborts these, and one of theirs ends the session.
  void abort_on_failure(Collectives& collectives);

 private:
  void await_resume();
  void perform(rank::Effect& effect, const Event& codes_ready);
  void on_loop(std::function<void()> task);
  void send_report();

  const Options options_;
  Welcome welcome_;
  Stage stage_;

  mutable std::mutex mutex_;  // Guards the members from here to the loop.
  std::condition_variable work_ready_;
  rank::Machine machine_{options_.rank, options_.ranks};
  std::deque<rank::Effect> work_;
  std::optional<Error> failure_;
  Collectives* collectives_ = nullptr;
  rank::Stopwatch stopwatch_;
  Report report_;
  bool report_changed_ = false;
  Traffic traffic_;
  int streams_ = 0;

  EventLoop loop_;
  Client client_;
  Timer timer_{loop_};
  std::optional<ThreadPool> codec_threads_;
};

}  // namespace farsync
