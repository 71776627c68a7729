// The real rank's machine, driven as region_agent/ drives it, under a trainer that only makes
// steps.
#pragma once

#include "rounds/rank_machine.h"
#include "sims/faults/auditor.h"
#include "sims/faults/network.h"
#include "sims/faults/team.h"

namespace farsync::sims::faults {

// A region's script.
struct Trainer {
  std::int64_t steps = 0;
  Seconds step_time = 1s;
  std::uint64_t first_weights = 0;
  std::int64_t samples_per_step = 10;
  bool counts_steps = false;
  bool saves = true;
  bool digests_late = false;  // As on a GPU.
  bool crashes = false;       // In its first step.
  std::vector<TensorSpec> model = {{"w", {260}},
                                   {"w", {6}, Kind::averaged, "ema"},
                                   {"variance", {2}, Kind::buffer},
                                   {"base", {2}, Kind::frozen}};
};

class RankProcess;

// What outlasts a region's ranks.
struct Site {
  Stage& stage;
  Network& network;
  Auditor& auditor;
  int index;
  std::string name;
  Trainer trainer;
  Route route;
  std::deque<std::shared_ptr<SavedState>> states;
  std::vector<std::unique_ptr<RankProcess>>
      ranks;                                       // All there have been. The index is its address.
  std::map<std::vector<std::string>, Team> teams;  // By roster.
};

class RankProcess final : public Process {
 public:
  struct Options {
    int rank = 0, ranks = 1;
    std::int64_t incarnation = 0;
    std::function<void(const RankProcess&, Ending)> on_exit;
  };

  static RankProcess& start(Site& site, Options options);

  void beat();  // Twice a second.
  void terminate();

  // Both are false if it has no such tensors.
  bool spoil_weights(float value);
  bool corrupt_anchor();

  const rank::Machine& machine() const { return machine_; }
  Step step() const { return progress_.step; }
  const std::string& failure() const { return failure_; }
  bool broke_down() const { return broke_down_; }  // Its own machine gave up.
  const std::vector<std::string>& diary() const { return diary_; }
  Seconds waited() const { return waited_; }

 private:
  enum class Request { opening, meeting, joining, stepping, finishing };

  RankProcess(Site& site, Options options);

  // ---- Beside the trainer
  void handle(rank::Event event);
  void perform_beside(rank::Effect& effect);
  void fail(const std::string& reason);
  void on_end(Ending how) override;

  // ---- The trainer
  void request(Request kind, rank::Event event);
  void take_work();
  void answer(Collective& collective, rank::Event event);
  void join();
  void train();
  Collective& vote(std::string_view verb, const rank::Vote& vote);
  Collective& come_to(const Collective::Name& name) { return team_->come_to(options_.rank, name); }
  void check_anchor(Collective& collective, Round round);
  std::shared_ptr<SavedState> newest(RunId run, Step not_after) const;

  void perform(const rank::Gather& work);
  void perform(const rank::Install& work);
  void perform(const rank::Quantise& work);
  void perform(const rank::Adopt& work);
  void perform(const rank::Pool& work);
  void perform(const rank::Restore& work);
  void perform(const rank::Save& work);
  void perform(const rank::Reset& work);
  void perform(const rank::Resume& work);
  void perform(const rank::End& work);

  Site& site_;
  const Options options_;
  const std::string address_;
  rank::Machine machine_{options_.rank, options_.ranks};
  Client client_;
  std::string failure_;
  bool over_ = false, broke_down_ = false;

  Request request_ = Request::opening;
  std::deque<rank::Effect> work_;
  Team* team_ = nullptr;
  const Collective* ballot_ = nullptr;
  std::optional<Tensors> tensors_;
  float optimizer_ = 0;
  bool corrupted_ = false;
  std::shared_ptr<SavedState> brought_;
  rank::Progress progress_;
  Step next_due_;
  std::optional<Step> reported_;

  std::vector<std::string> diary_;  // "step 2: offer 1"
  Time asked_at_;
  Seconds waited_{};
};

}  // namespace farsync::sims::faults
