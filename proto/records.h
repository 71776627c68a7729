// What the coordinator's log and snapshots and a region's saved state hold, as plain structs.
//
// Updates are not logged: replaying the offers gives them again, with the outer momentum, and each
// round's digest proves that it did.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "core/schedule.h"
#include "proto/messages.h"

namespace farsync {

// What each round hands on to the next, beside the anchor.
struct Course {
  RunId run{};
  Schedule schedule;
  Tuning filed;           // What the run file said, so that an edit can be told from a `set`.
  float usual_delta = 0;  // The largest value in recent offers.
};

// Logged as it arrives. It counts only if the round is closed with its region's samples, and a
// later one takes its place.
struct LoggedOffer {
  Round round;
  int region = 0;
  std::size_t chunk = 0;
  Payload payload;
};

// The round has happened once this is on disk.
struct RoundClosed {
  Call call;
  OuterSettings outer;
  Step step;                          // The furthest that any region had trained.
  std::vector<std::int64_t> samples;  // For each region. Zero: no offer, or an empty one.
  std::vector<Outcome> outcomes;
  Course course;
  bool last = false, save = false, stop = false, milestone = false;

  bool changes_schedule() const {
    return course.schedule.latest.after == call.round + (call.sync.fragments - 1);
  }
};

// Logged only after the round's RoundClosed has been synced.
struct RoundMerged {
  Round round;
  Digest digest = 0;
};

// A region's membership.
struct Standing {
  int region = 0;
  RegionState state = RegionState::absent;
  std::string reason;
  Round since;  // The last round that was closed before this held.

  // Of the ranks that last started, whether or not they are still there.
  std::vector<Token> tokens;
  std::int64_t incarnation = 0;
  Start start;
  std::optional<Digest> digest;  // What they finished with.
};

// Changes that hold together or not at all.
struct Standings {
  std::vector<Standing> regions;
};

// Opens a snapshot.
struct Checkpoint {
  Round round;
  Step step;
  Course course;
  Digest digest = 0;
  std::int64_t first_log = 0;  // The first that has a record of a later round.
};

// The numbers are stored, so they never change.
enum class Plane : std::uint8_t { anchor, momentum, residual, next_residual, weights };

// One chunk of some state as fp32, padding included.
struct StateChunk {
  Plane plane = Plane::anchor;
  std::size_t chunk = 0;
  Payload payload;
};

// One chunk of a recent update, for a rank that has missed it.
struct KeptChunk {
  Round round;
  std::size_t chunk = 0;
  Digest digest = 0;  // Of that chunk of the anchor, afterwards.
  Payload payload;
};

// An offer whose round a region has not yet adopted.
struct OpenOffer {
  Call call;
  Offer offer;
  std::int64_t taken = 0;  // The samples that are the region's again if it misses the round.
};

// Where a region's ranks stood when they saved.
struct Bookmark {
  HeldAnchor holding;
  int ranks = 1;
  Step step;
  Round offered;
  Schedule schedule;
  std::vector<std::int64_t> unoffered;  // For each fragment, the samples that no offer has taken.
  std::vector<OpenOffer> offers;
};

// Closes a file that is written once, so that one which is cut short shows.
struct End {};

using Record = std::variant<Manifest, FrozenChunk, LoggedOffer, RoundClosed, RoundMerged, Status,
                            Standings, Checkpoint, StateChunk, KeptChunk, Bookmark, End>;

}  // namespace farsync
