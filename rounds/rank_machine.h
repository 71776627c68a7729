// A rank's side of the protocol, as a state machine with no I/O, no threads and no tensors.
//
// The trainer makes one request at a time. The machine answers with the work that the trainer's
// thread must do, one piece after another, and at last with Resume or End. That work involves the
// region's collectives, so its order depends only on the requests and on the pooled votes, which
// are the same in every rank, and never on when a message reaches this one.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "rounds/inbox.h"
#include "rounds/rank_events.h"

namespace farsync::rank {

// In elastic mode a region waits once it has made this many intervals of steps with no update.
inline constexpr std::int64_t kMaxLag = 4;

class Machine {
 public:
  Machine(int rank, int ranks) : rank_(rank), ranks_(ranks) {}

  // Throws if this rank cannot go on. The machine is then of no more use.
  Effects handle(Time now, Event event);

  // The first step after which there may be something to offer or adopt.
  Step next_due() const;

  Vote vote() const;

  // Each is valid once the request that brings it has been resumed.
  const Welcome& welcome() const { return welcome_; }
  const Roster& roster() const { return roster_; }
  const Start& terms() const { return terms_; }

  bool seated() const { return seated_; }  // The coordinator knows who is on this connection.
  Round last_adopted() const { return adopted_; }
  Digest digest() const { return digest_; }
  Seconds last_round_trip() const { return last_round_trip_; }  // From offer to whole update.
  bool finished() const { return request_ == Request::finished; }

 private:
  enum class Request { none, opening, meeting, joining, stepping, finishing, finished };

  // What the next pieces of work are for, in the order in which they come.
  enum class Phase {
    forgetting,
    awaiting_start,
    installing,
    restoring,
    catching_up,
    live,
    parting
  };

  struct Outgoing : OpenOffer {
    Time made_at;
    Chunks packed;
  };

  // What an adoption leaves to be done.
  struct Chores {
    bool install = false, reset = false, save = false, milestone = false;
    std::optional<RegionState> part_as;
  };

  // ---- rank_machine.cpp: the connection, and joining

  void on(const Opening& event);
  void on(Meeting& event);
  void on(Joining& event);
  void on(Received& event);
  void on(const Lost& event);
  void on(const Reconnected&);
  void on(const Tick&);
  void on(const Draining&) { own_.drain = true; }
  void on(Warning& event);
  void on(Gathered& event);
  void on(const Installed& event);
  void on(const Pooled& event);
  void on(const Done&) { busy_ = false; }

  void receive(const Welcome& message);
  void receive(Roster& message);
  void receive(const Upload&);
  void receive(const Admit& message);
  void receive(const AnchorChunk& message);
  void receive(const Start& message);
  void receive(const Rejoin& message);
  void receive(const Drain&) { own_.drain = true; }
  void receive(const Halt& message);
  void receive(const Finished&);
  void receive(const Failure& message);
  void receive(const auto& unexpected);

  void send(Message message);
  void claim_place();
  void ask_to_join();
  void take_seat();
  void report_if_ready();
  bool work_on_joining();
  void take_terms();
  void rejoin();
  void check_digest(Round round, Digest actual, Digest expected);
  bool has_met() const { return request_ != Request::opening && request_ != Request::meeting; }
  void expect(bool condition, std::string_view what) const;

  // ---- rank_rounds.cpp: the trainer's work

  void on(const Stepped& event);
  void on(const Finishing& event);
  void on(const Quantised& event);
  void on(const Packed& event);
  void on(const Unpacked& event);
  void on(const Adopted& event);
  void on(const Digested& event);
  void receive(const UpdateChunk& message);
  void receive(const Update& message);
  void receive(const Called& message);

  // Each returns false if there is nothing to do but wait.
  bool work();
  bool work_on_chores();
  bool work_in_lockstep();
  bool work_elastically();
  bool work_on_leaving();
  bool work_on_halting();
  bool pool_if(bool ready);
  bool offer();
  bool adopt();
  bool start_work(Effect effect);
  bool resume();
  bool end(Error::Cause cause, const std::string& reason);

  bool can_offer() const { return offered_ < adopted_ + layout_->fragment_count(); }
  bool has_unoffered() const;
  HeldAnchor holding() const;
  Place place(bool leaving) const;
  void note_arrivals(Round before);

  const int rank_, ranks_;
  Time now_;
  Effects effects_;
  Request request_ = Request::none;
  Phase phase_ = Phase::awaiting_start;
  bool busy_ = false;  // The trainer's thread has work.
  Vote own_, pooled_;

  bool connected_ = true, seated_ = false, dismissed_ = false;
  std::optional<Time> lost_at_;
  std::string lost_because_, halt_reason_;
  std::vector<Notice> unsent_;
  std::optional<Finish> parting_;

  Opening identity_;
  Welcome welcome_;
  std::optional<std::string> address_;
  Roster roster_;
  std::shared_ptr<const Layout> layout_;
  Model model_;
  std::optional<Join> join_;
  std::optional<Place> saved_;
  bool upload_asked_ = false;
  std::optional<std::vector<Message>> upload_;  // Gathering it is collective, so that happens once.
  std::optional<Admit> admit_;
  Round download_round_;
  Chunks download_;
  std::optional<Start> start_;  // The latest to arrive.
  Start terms_;                 // The one that the region has acted on.
  Round joined_at_;
  bool ready_ = false, restored_ = false, warm_ = false, said_warm_ = false;
  bool saved_on_halting_ = false;
  int mismatches_ = 0;

  Progress progress_;
  Activity activity_ = Activity::training;
  Schedule schedule_;
  std::vector<std::int64_t> samples_offered_;  // `progress_.samples` at each fragment's last offer.
  std::vector<bool> missed_;                   // Each fragment's last round.
  std::deque<Outgoing> outgoing_;              // Offered and not yet adopted, oldest first.
  std::size_t packing_ = 0;
  Inbox inbox_;
  Round offered_, adopted_, reached_;
  std::int64_t steps_without_update_ = 0;
  Chores chores_;
  std::map<Round, Digest> expected_;  // Of rounds adopted and not yet digested.
  Digest digest_ = 0, final_digest_ = 0;
  Seconds last_round_trip_{};
};

}  // namespace farsync::rank
