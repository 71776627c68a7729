// What the coordinator's log holds, as plain structs.
//
// It opens with a Manifest, the first anchor's chunks, and a RoundMerged for round 0. Updates are
// not logged: replaying the offers gives them again, with the outer momentum, and each round's
// digest proves that it did.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "core/schedule.h"
#include "proto/messages.h"

namespace farsync {

// Logged as it arrives. It counts only if the round is closed with its region's samples.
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
};

struct RoundMerged {
  Round round;
  Digest digest = 0;
};

using Record =
    std::variant<Manifest, AnchorChunk, FrozenChunk, LoggedOffer, RoundClosed, RoundMerged, Status>;

}  // namespace farsync
