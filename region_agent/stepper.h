// The trainer's thread's part in a run: it makes the machine's requests, and does the work that the
// machine answers with, until that lets the trainer go on.
#pragma once

#include <filesystem>
#include <optional>

#include "region_agent/ballot.h"
#include "region_agent/saves.h"
#include "region_agent/session.h"
#include "region_agent/share.h"

namespace farsync {

// Every call is collective. Each moves `progress` on, if the run's step has jumped.
class Stepper {
 public:
  struct Options {
    int rank = 0, ranks = 1;
    std::filesystem::path state_dir;  // Empty: nothing is saved.
  };

  Stepper(const Options& options, Session& session, Collectives& collectives, Share& share,
          const TrainerHooks& hooks, rank::Progress& progress);

  void join();
  void finish();

  // Whether there may be work after this step.
  bool is_due(Step step);

  // After each step. False if there was nothing to do.
  bool step();

  int rejoins() const { return rejoins_; }

 private:
  void request(rank::Event event);
  void vote();
  void warn(const std::string& text);

  void perform(const rank::Gather& work);
  void perform(const rank::Install& work);
  void perform(const rank::Quantise& work);
  void perform(const rank::Adopt& work);
  void perform(const rank::Pool& work);
  void perform(const rank::Restore& work);
  void perform(const rank::Save& work);
  void perform(const rank::Reset& work);
  void perform(const rank::End& work);

  const Options options_;
  Session& session_;
  Share& share_;
  const TrainerHooks& hooks_;
  rank::Progress& progress_;
  Ballot ballot_;
  std::optional<Saves> saves_;
  Step next_due_;
  int rejoins_ = 0;
};

}  // namespace farsync
