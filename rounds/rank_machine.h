// A rank's side of the protocol, as a state machine with no I/O, no threads and no tensors.
//
// The trainer makes one request at a time. The machine answers with the work that the trainer's
// thread must do, one piece after another, and at last with Resume. That work involves the region's
// collectives, so its order depends on the requests alone and never on when messages arrive.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/layout.h"
#include "core/schedule.h"
#include "proto/messages.h"

namespace farsync::rank {

using Chunks = std::map<std::size_t, Payload>;  // By their index in the layout.

// How far the trainer has got since it joined.
struct Progress {
  Step step;
  std::int64_t samples = 0;
  bool counts_steps = false;
};

// ---- Events: the trainer's requests

struct Opening {};
struct Meeting {
  std::string address;
};
struct Joining {
  std::shared_ptr<const Layout> layout;
  Model model;  // The layout's tensors, with the digests of the frozen ones.
  Digest owned_digest = 0;
};
struct Stepped {  // Needed only from `next_due()` on.
  Progress progress;
};
struct Finishing {
  Progress progress;
};

// ---- Events: messages, and the results of effects

struct Received {
  Message message;
};
struct Quantised {
  Chunks codes;
};
struct Packed {
  Round round;
  std::size_t chunk = 0;
  Payload packed;
};
struct Unpacked {
  Round round;
  std::size_t chunk = 0;
  Payload codes;
};
struct Adopted {
  Digest owned_digest = 0;  // Of the round's fragment.
};
struct Installed {
  Digest owned_digest = 0;  // Of all the fragments.
};

using Event = std::variant<Opening, Meeting, Joining, Stepped, Finishing, Received, Quantised,
                           Packed, Unpacked, Adopted, Installed>;

// ---- Effects on the trainer's thread

struct SendAnchor {};  // Send this rank's AnchorChunks and FrozenChunks.
struct Install {       // Take these chunks as the anchor, and set all the weights to the anchor.
  Chunks values;
};
struct Quantise {
  Call call;
};
struct Adopt {
  Call call;
  bool offered = false;  // The offer was counted, so its residual holds.
  Chunks codes;          // None if the update is empty.
};
struct Resume {};

// ---- Effects beside it

struct Send {
  Message message;
};
struct Pack {
  Round round;
  std::size_t chunk = 0;
  Codec codec;
  Payload codes;
};
struct Unpack {
  Round round;
  std::size_t chunk = 0;
  Codec codec;
  std::int64_t blocks = 0;
  Payload packed;
};

using Effect = std::variant<SendAnchor, Install, Quantise, Adopt, Resume, Send, Pack, Unpack>;
using Effects = std::vector<Effect>;

class Machine {
 public:
  Machine(int rank, int ranks) : rank_(rank), ranks_(ranks) {}

  // Throws if the run cannot go on. The machine is then of no more use.
  Effects handle(Time now, Event event);

  // The first step after which there is something to offer or adopt.
  Step next_due() const;

  // Each is valid once the request that brings it has been resumed.
  const Welcome& welcome() const { return welcome_; }
  const Roster& roster() const { return roster_; }

  Round last_adopted() const { return last_adopted_; }
  Digest digest() const { return digest_; }
  Seconds last_round_trip() const { return last_round_trip_; }  // From offer to whole update.
  bool finished() const { return phase_ == Phase::finished; }

 private:
  enum class Phase { idle, opening, meeting, joining, stepping, finishing, leaving, finished };

  struct OpenRound {
    Call call;
    Time offered_at;
    bool offered = false;
    std::size_t owned = 0;
    std::optional<Update> update;
    Chunks codes;

    bool complete() const { return update && codes.size() == (update->empty ? 0 : owned); }
  };

  void on(const Opening&);
  void on(Meeting& event);
  void on(Joining& event);
  void on(const Stepped& event);
  void on(const Finishing& event);
  void on(Received& event);
  void on(const Quantised& event);
  void on(const Packed& event);
  void on(const Unpacked& event);
  void on(const Adopted& event);
  void on(const Installed& event);

  void receive(const Welcome& message);
  void receive(Roster& message);
  void receive(const Upload&);
  void receive(const Admit& message);
  void receive(const AnchorChunk& message);
  void receive(const Start&);
  void receive(const UpdateChunk& message);
  void receive(const Update& message);
  void receive(const Finished&);
  void receive(const Failure& message);
  void receive(const auto& unexpected);

  void install_if_downloaded();
  void proceed();
  void offer();
  void note_arrival(const OpenRound& round);
  void resume();
  void expect(bool condition, std::string_view what) const;
  void expect_owned(std::span<const Chunk> chunks, std::size_t chunk) const;
  OpenRound& open_round(Round round);
  Call next_call() const { return call_for(last_offered_ + 1, welcome_.sync); }

  const int rank_, ranks_;
  Phase phase_ = Phase::idle;
  Time now_;
  Effects effects_;

  Welcome welcome_;
  Roster roster_;
  std::shared_ptr<const Layout> layout_;
  std::size_t owned_chunks_ = 0;
  std::optional<Admit> admit_;
  Chunks download_;

  Progress progress_;
  std::vector<std::int64_t> samples_offered_;  // `progress_.samples` at each fragment's last offer.
  std::deque<OpenRound> open_;                 // Offered and not yet adopted, oldest first.
  bool trainer_busy_ = false;
  Round last_offered_, last_adopted_;
  Digest digest_ = 0;
  Seconds last_round_trip_{};
};

}  // namespace farsync::rank
