// Holds a run to its promises while the faults happen. It sees what the machines are told and what
// they do, outlives every process, and throws a Violation.
#pragma once

#include <map>

#include "rounds/coordinator_events.h"
#include "rounds/rank_events.h"
#include "sims/faults/stage.h"

namespace farsync::sims::faults {

class Auditor {
 public:
  explicit Auditor(Stage& stage) : stage_(stage) {}

  // ---- From the coordinator

  void started(const coordinator::History* found);
  void see(const coordinator::Event& event, const coordinator::Effects& effects);
  void written(const Record& record);
  void synced() { stored_ = written_; }
  void merged(std::span<const std::byte> anchor) const;

  // The next coordinator may go on from any earlier anchor. Unless the directory is lost, it knows
  // which rounds' numbers are taken.
  void going_back(bool directory_lost);

  // ---- From ranks

  void trained(int region, std::int64_t samples) { trained_[region] += samples; }
  void quantised(int region, Round round, const void* offer, const rank::Chunks& codes);
  void holds(std::string_view who, Round round, Digest anchor) const;

  // ---- At the end

  // Each fragment counts every sample once at most, or exactly once if no work may have been lost.
  void check_samples(int fragments, bool all_count) const;

  std::map<Round, RoundClosed> rounds;  // Those that have happened.
  std::vector<std::string> announcements;

 private:
  void see(const coordinator::Send& effect);
  void see(const coordinator::Dismiss& effect);
  void see(const coordinator::Merge& effect);
  void see(const coordinator::Store& effect);
  void see(const coordinator::TakeSnapshot& effect);
  void see(const coordinator::Announce& effect);
  void see(const auto& /*other*/) {}

  void check_stored(Round round) const;
  void check_digest(Round round, Digest digest);
  void check_origin(const coordinator::History& history);

  Stage& stage_;
  Round written_, stored_;
  std::map<Round, Digest> digests_;
  bool gone_back_ = false, directory_lost_ = false;
  std::map<int, std::int64_t> trained_;

  // By region and round: the offers that could be the one being merged.
  std::map<std::pair<int, Round>, std::map<const void*, rank::Chunks>> offers_;

  // Ranks are replaced when their region's next roster goes out. Each is known by its event.
  std::int64_t events_ = 0;
  std::map<PeerId, std::pair<std::string, Token>> claims_;
  std::map<Token, std::int64_t> roster_of_;
  std::map<std::string, std::int64_t> latest_roster_, latest_started_;
};

}  // namespace farsync::sims::faults
