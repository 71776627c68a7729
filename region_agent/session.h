// Drives a rank's state machine. Sockets and the codecs' host stage run on threads beside the
// trainer's, which does only the work that touches the weights.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "region_agent/share.h"
#include "rounds/rank_machine.h"
#include "wan/client.h"

namespace farsync {

class Session {
 public:
  struct Options {
    Client::Options client;
    int rank = 0, ranks = 1;
    std::function<void()> while_waiting;  // Every 100 ms on a waiting thread. It throws to give up.
  };

  struct Figures {
    Round round;
    Digest digest = 0;
    Seconds round_trip{};
    Traffic traffic;
  };

  // Returns once the coordinator has welcomed this rank.
  explicit Session(Options options);
  ~Session();

  // These are for the trainer's thread. They throw once the session has failed.
  std::vector<std::string> meet(const std::string& address);
  void join(Share& share);
  void step(const rank::Progress& progress);
  void finish(const rank::Progress& progress);
  void check() const;

  const Welcome& welcome() const { return welcome_; }
  Step next_due() const { return next_due_; }
  Figures figures() const;

  // Changes the report that rank 0 sends now and then.
  void update_report(const auto& change) {
    const std::lock_guard lock(mutex_);
    change(report_);
    report_changed_ = true;
  }

  // Ends the session, and tells the coordinator why. Any thread may call it, and the first counts.
  void fail(const Error& error);

  // From now on, a failure also aborts these.
  void abort_on_failure(Collectives& collectives);

 private:
  void request(rank::Event event);
  rank::Effect next_work();
  void handle(rank::Event event);
  void beside(std::function<rank::Event()> work);
  void send(Message message);
  void send_report();

  const Options options_;
  Share* share_ = nullptr;
  Welcome welcome_;
  Step next_due_;

  mutable std::mutex mutex_;  // Guards the members from here to the loop.
  std::condition_variable work_ready_;
  rank::Machine machine_{options_.rank, options_.ranks};
  std::deque<rank::Effect> work_;
  std::optional<Error> failure_;
  Collectives* collectives_ = nullptr;
  Report report_;
  bool report_changed_ = false;
  Traffic traffic_;

  EventLoop loop_;
  Client client_;
  Timer report_timer_{loop_};
  std::optional<ThreadPool> codec_threads_;
};

}  // namespace farsync
