// The agent behind the C API: one rank's tensors, its region's collectives, and its session with
// the coordinator. farsync.h says what each call does.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "region_agent/stepper.h"

namespace farsync {

class RankAgent {
 public:
  struct Options {
    std::optional<Endpoint> coordinator;  // None: train alone.
    std::string region;
    Security security;
    int rank = 0, ranks = 1;
    std::function<bool()> interrupted;
    std::filesystem::path state_dir;
    std::int64_t incarnation = 0;
  };

  explicit RankAgent(Options options);
  ~RankAgent();

  const Options& options() const { return options_; }
  const Welcome& welcome() const { return welcome_; }
  bool forked() const;

  std::uint64_t seed(std::uint64_t base, int data_rank) const;
  std::pair<std::int64_t, std::int64_t> data_shard(int data_rank, int data_ranks) const;

  void add(HeldTensor tensor);
  void set_hooks(TrainerHooks hooks);
  void join(Step total_steps);
  void move(const HeldTensor& tensor);
  void set_stream(void* handle);
  bool is_due() const noexcept;
  void advance(std::optional<std::int64_t> samples);
  void report(const std::string& name, double value);
  void enter_anchor();
  void leave_anchor();
  void finish();
  void drain() noexcept { drain_asked_ = true; }

  Step step() const { return progress_.step; }
  Seconds waited() const { return waited_; }
  Seconds elapsed() const { return elapsed_; }
  Session::Figures figures() const { return session_ ? session_->figures() : Session::Figures{}; }

  // The ranks meet when this is first called.
  Collectives& collectives();

  // Tells the coordinator, and through it the other ranks, that this one gives up.
  void fail(const Error& error);

  // Runs what the other ranks depend on, and gives up if it throws.
  void together(const std::function<void()>& work);

 private:
  enum class Phase { adding, training, in_anchor, finished };

  void expect(Phase phase, std::string_view action) const;
  void while_waiting();
  void pass_on_drain();

  const Options options_;
  const pid_t process_;
  Welcome welcome_;
  Phase phase_ = Phase::adding;
  std::vector<HeldTensor> added_;

  TrainerHooks hooks_;
  std::atomic<bool> drain_asked_ = false;

  std::unique_ptr<Stepper> stepper_;  // First, as an all-reduce may be at work on its memory.
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<Share> share_;
  std::unique_ptr<Session> session_;  // Last, as its threads use the others.

  rank::Progress progress_;
  Time started_;
  Seconds elapsed_{}, waited_{};
};

}  // namespace farsync
