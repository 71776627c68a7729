// The rounds of a run. Each is assembled from the ranks' parts, closed once the offers that it
// waits for are whole, stored, and only then merged and sent. Up to P are open at once, and they
// pass through each of those stages in order.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rounds/advice.h"
#include "rounds/membership.h"
#include "rounds/open_round.h"
#include "rounds/pacer.h"

namespace farsync::coordinator {

class Exchange {
 public:
  Exchange(Context& context, Membership& membership, History history);

  // These throw if the sender is at fault.
  void receive(const Member& member, const Offer& message);
  void receive(const Member& member, const OfferChunk& message);
  void receive(const Member& member, const Reached& message);

  // Both say whether that has completed an offer or a merge.
  bool on(const Unpacked& event);
  bool on(const Merged& event);
  void on(const SnapshotTaken& /*event*/) { --snapshots_; }

  // Calls, closes and merges whatever can be.
  void review();

  // ---- For regions that join or come back

  const History& history() const { return history_; }  // As of the last round merged.
  const Course& course() const { return course_; }     // As of the last one closed.
  bool at_rest() const { return merging_ == nullptr; }

  // Whether it has every update after this round.
  bool keeps(Round round) const;
  void resend(const Member& member, Round after);

  // The last round in which a region that becomes live is taken to have made an empty offer. In
  // company that is one which nobody has offered yet, so the newcomer is ahead, and not behind.
  Round excuse(const Region& region, bool in_company);

  // ---- For operators. These ride on the next round that can carry them.

  void change(const Tuning& tuning, std::function<void(Round first)> once_stored);
  const Tuning& latest_tuning() const;
  void stop() { stop_asked_ = true; }

  Round last_stored() const { return last_stored_; }
  Step last_step() const { return last_step_; }
  std::optional<Round> final_round() const { return final_round_; }
  Round stop_round() const { return stop_round_; }
  bool has_quorum() const;
  std::vector<Region*> late_regions();
  std::optional<std::string> waiting_for() const;  // Nothing if it is for regions to join.

 private:
  struct Pending {
    OpenRound round;
    std::shared_ptr<const RoundClosed> closed;
  };

  struct Change {
    Tuning tuning;
    std::vector<std::function<void(Round)>> once_stored;
  };

  OpenRound* open(Round round);
  const OpenRound* next_to_close() const;
  bool can_close(OpenRound& round);
  bool is_last(const OpenRound& round) const;
  void close(Pending& pending);
  void note_outcomes(const RoundClosed& closed);
  void merge_oldest();
  void complete_oldest();
  void send_update(const PastRound& past, const Region& region, std::optional<int> only_rank);
  void send_chunk(const RoundClosed& closed, const KeptChunk& chunk, const Crew& crew);

  Context& context_;
  Membership& membership_;
  History history_;
  Course course_;
  Pacer pacer_;
  Advice advice_{context_};

  std::deque<Pending> pending_;  // From the round after the last one merged.
  Round last_stored_, stop_round_;
  Step last_step_;  // Of the last one closed.
  std::optional<Round> final_round_;

  std::shared_ptr<PastRound> merging_;
  std::size_t chunks_merging_ = 0;

  std::optional<Change> change_;
  bool stop_asked_ = false;
  Time last_save_;
  int snapshots_ = 0;
};

}  // namespace farsync::coordinator
