// Drives a rank's state machine with sizes alone, and plays its trainer. The one rank stands for
// its whole region, and each of its steps is one sample.
#pragma once

#include "core/random.h"
#include "rounds/rank_machine.h"
#include "rounds/stopwatch.h"
#include "sims/coordinator_driver.h"

namespace farsync::sims {

class RankDriver {
 public:
  struct Options {
    int region = 0;
    std::shared_ptr<const Layout> layout;
    std::int64_t steps = 0;
    std::uint64_t seed = 0;
    bool reports = false;  // They take no time, so the event log does not change the run.
  };

  struct Launch {
    std::int64_t incarnation = 0;
    Seconds takes{};      // Until it connects.
    double slowdown = 1;  // Of its steps.
    Task on_exit;         // If it ends by itself. May be empty.
  };

  RankDriver(const World& world, CoordinatorDriver& coordinator, Options options);

  void start(Launch launch);
  void kill();
  void lose_connection(const std::string& reason);  // To silence.

  // These add up all the region's processes, each from its first step.
  const Report& report() const { return report_; }
  Seconds waited_for_failures() const { return waited_for_failures_; }
  Time last_stepped() const { return stepped_at_; }

 private:
  enum class Phase { opening, meeting, joining, training, finishing };

  struct Process {
    Launch launch;
    rank::Machine machine{0, 1};
    rank::Stopwatch stopwatch;
    std::optional<PeerId> peer;
    Phase phase = Phase::opening;
    rank::Progress progress;
    rank::Vote vote;     // As it was before the step that is being made.
    bool stale = false;  // Its anchor is not the run's.
  };

  void later(Time time, auto task);
  void handle(rank::Event&& event);
  void connect();
  void hang_up(const std::string& reason, bool silent = false);
  void reconnect();
  void receive(Message&& message);
  void exit();
  void send_report();
  void resume();
  void train();
  void end_step();
  Seconds time_of(std::int64_t steps);

  void perform(const rank::Gather& effect);
  void perform(const rank::Install& effect);
  void perform(const rank::Quantise& effect);
  void perform(const rank::Adopt& effect);
  void perform(const rank::Resume& effect);
  void perform(const rank::End& /*effect*/) { exit(); }
  void perform(rank::Send& effect) {
    coordinator_.post(*process_->peer, std::move(effect.message));
  }
  void perform(const rank::Reconnect& effect);
  void perform(const rank::HangUp& /*effect*/) { hang_up("it has left"); }
  void perform(const rank::Pack& effect);
  void perform(const rank::Unpack& effect) { handle(rank::Unpacked{effect.round, effect.chunk}); }

  // These take no time here.
  void perform(const rank::Pool& effect) { handle(rank::Pooled{effect.vote}); }
  void perform(const rank::Restore& /*effect*/) { handle(rank::Done{}); }
  void perform(const rank::Save& /*effect*/) { handle(rank::Done{}); }
  void perform(const rank::Reset& /*effect*/) { handle(rank::Done{}); }

  const World world_;
  CoordinatorDriver& coordinator_;
  const Options options_;
  const Costs::Region& costs_;
  Random random_;

  std::optional<Process> process_;
  std::uint32_t deaths_ = 0;  // What was set for an earlier process does nothing.

  Report report_;
  Time stepping_since_, stepped_at_, idle_since_;
  Seconds trained_{}, waited_for_failures_{};
  std::vector<Seconds> trained_at_offer_;  // For each fragment.
};

}  // namespace farsync::sims
