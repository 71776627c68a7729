// What a rank's state machine is told, and what it asks to have done.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/error.h"
#include "core/layout.h"
#include "core/schedule.h"
#include "proto/messages.h"
#include "proto/records.h"

namespace farsync::rank {

using Chunks = std::map<std::size_t, Payload>;  // By their index in the layout.

struct Progress {
  Step step;
  std::int64_t samples = 0;  // Since this process started.
  bool counts_steps = false;
};

// What one rank knows and the others may not. Messages reach ranks at different times, so a region
// acts only on what its ranks have pooled.
struct Vote {
  enum class Halting : std::uint8_t { no, asked_for, failed };

  Round arrived;  // Every update up to this one is whole.
  Round called;
  int starts = 0;  // 1 once it has a Start, and 2 if that makes it live.
  bool drain = false, rejoin = false;
  Halting halt = Halting::no;
  bool upload = false;  // It has been asked for the first anchor.

  // What all have, and what any wants.
  Vote with(const Vote& other) const {
    return {std::min(arrived, other.arrived),
            std::min(called, other.called),
            std::min(starts, other.starts),
            drain || other.drain,
            rejoin || other.rejoin,
            std::max(halt, other.halt),
            upload && other.upload};
  }

  bool urgent() const { return drain || rejoin || halt != Halting::no; }
};

// A rank's part of its region's saved state, beside the tensors.
struct Place {
  Bookmark bookmark;
  std::map<Round, Chunks> offers;  // Packed.
};

// ---- Events: the trainer's requests

struct Opening {
  Token token{1};
  std::int64_t incarnation = 0;
};
struct Meeting {
  std::string address;
};
struct Joining {
  std::shared_ptr<const Layout> layout;
  Model model;  // The layout's tensors, with the digests of the frozen ones.
  Digest owned_digest = 0;
  std::optional<Place> saved;  // If the anchor that it holds is from there.
};
struct Stepped {  // Needed only from `next_due()` on, or if the vote is urgent.
  Progress progress;
  std::optional<Vote> pooled;  // From the votes that were cast when the last request had ended.
};
struct Finishing {
  Progress progress;
};

// ---- Events: from outside

struct Received {
  Message message;
};
struct Lost {  // The connection has ended, and another is being tried.
  std::string reason;
};
struct Reconnected {};
struct Tick {};      // Now and then while it is lost.
struct Draining {};  // This rank's machine is wanted back.
struct Warning {
  std::string text;
};

// ---- Events: the results of effects

struct Gathered {
  std::vector<Message> chunks;
};
struct Quantised {
  Chunks codes;
  bool more = false;  // These can be on their way while the trainer's thread makes the rest.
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
  std::optional<Digest> owned_digest;  // Of the round's fragment. If absent, Digested brings it.
};
struct Digested {  // From a device, which was still at the adoption when the trainer went on.
  Round round;
  Digest owned_digest = 0;
};
struct Installed {
  Digest owned_digest = 0;  // Of all the fragments.
};
struct Pooled {
  Vote vote;
};
struct Done {};  // Answers Restore, Save and Reset.

using Event = std::variant<Opening, Meeting, Joining, Stepped, Finishing, Received, Lost,
                           Reconnected, Tick, Draining, Warning, Gathered, Quantised, Packed,
                           Unpacked, Adopted, Digested, Installed, Pooled, Done>;

// ---- Effects on the trainer's thread. All but the last two are collective.

struct Gather {};  // This rank's AnchorChunks and FrozenChunks.
struct Install {   // Take these chunks as the anchor, set w = g, and forget the residuals.
  Chunks values;
};
struct Quantise {
  Call call;
};
struct Adopt {
  Call call;
  bool offered = false;     // The offer was counted, so its residual holds.
  Chunks codes;             // None if the update is empty.
  bool keeps_work = false;  // w = w + decode(v), instead of the mix.
};
struct Pool {  // Wait on the host for every rank's vote.
  Vote vote;
};
struct Restore {  // Load the trainer's last saved state, if there is one from before this step.
  Step step;
  bool exactly = false;  // It is the one that was joined with. Load w and the residuals too.
};
struct Save {
  Place place;  // With an heir, the region leaves: save w and the residuals too.
  bool milestone = false;
};
struct Reset {};  // The trainer must forget its optimizer's state.
struct Resume {
  Step step;
};
struct End {  // The trainer must not go on.
  Error why;
};

// ---- Effects beside it

struct Send {
  Message message;
};
struct Reconnect {};  // Give up this connection, and open another. Reconnected follows.
struct HangUp {};     // For good.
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

using Effect = std::variant<Gather, Install, Quantise, Adopt, Pool, Restore, Save, Reset, Resume,
                            End, Send, Reconnect, HangUp, Pack, Unpack>;
using Effects = std::vector<Effect>;

}  // namespace farsync::rank
