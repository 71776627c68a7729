// What the coordinator's state machine is told, and what it asks to have done.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/layout.h"
#include "proto/messages.h"
#include "proto/records.h"

namespace farsync::coordinator {

// ---- Events

struct Tick {};  // Starts the machine, and answers WakeAt.

struct Received {
  Peer peer;
  Message message;
};

struct Disconnected {
  Peer peer;
  std::string reason;
};

struct Loaded {
  std::size_t chunk = 0;
  Digest digest = 0;
  bool finite = true;
};

struct Unpacked {
  LoggedOffer offer;
  Payload codes;
  float largest = 0;  // The largest magnitude in it: infinity if any is not finite.
};

struct Stored {  // Everything before this round's Sync is on disk.
  Round round;
};

struct Merged {
  std::size_t chunk = 0;
  Payload packed;
  Digest digest = 0;

  // Over a sample of the trained values: the offers' variance, and their mean square.
  double variance = 0, mean_square = 0;
};

struct Fault {  // An effect failed, or the coordinator was told to quit.
  std::string reason;
};

using Event = std::variant<Tick, Received, Disconnected, Loaded, Unpacked, Stored, Merged, Fault>;

// ---- Effects

struct WakeAt {
  Time time;
};

struct Send {
  PeerId peer;
  Message message;
};

struct Dismiss {  // Send this, and close. No more events come from that peer.
  PeerId peer;
  Message last_words;
};

struct Prepare {  // Make room for an anchor.
  std::shared_ptr<const Layout> layout;
};

struct Load {  // Take this as a chunk of the first anchor.
  AnchorChunk values;
};

struct SendAnchor {
  PeerId peer;
  std::vector<std::size_t> chunks;
};

struct Unpack {
  LoggedOffer offer;
  Codec codec;
};

struct Store {  // Records reach the log in the order of these effects.
  Record record;
};

struct Sync {
  Round round;
};

struct Merge {  // Run the outer optimizer on one chunk. One round is merged at a time.
  std::shared_ptr<const RoundClosed> round;
  std::size_t chunk = 0;
  std::vector<Payload> codes;  // For each region.
};

struct Publish {  // No merge is running, and the anchor is that of this round.
  Round round;
  Step step;
};

struct Announce {  // The status has changed in a way that the user should hear of.
  std::string text;
  bool warning = false;
};

struct Exit {};  // The status says whether the run finished or failed.

using Effect = std::variant<WakeAt, Send, Dismiss, Prepare, Load, SendAnchor, Unpack, Store, Sync,
                            Merge, Publish, Announce, Exit>;
using Effects = std::vector<Effect>;

}  // namespace farsync::coordinator
