// What the coordinator's state machine is told, and what it asks to have done.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/layout.h"
#include "core/run_file.h"
#include "proto/messages.h"
#include "proto/records.h"
#include "rounds/history.h"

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
  bool silent = false;  // For `sync.timeout`. Otherwise the connection closed.
};

// Work on a region's chunks carries a ticket, since those ranks may be gone before it is done.
enum class Ticket : std::uint64_t {};

struct Loaded {
  std::size_t chunk = 0;
  Digest digest = 0;
  bool finite = true;
  Ticket ticket{};
};

struct Unpacked {
  LoggedOffer offer;
  Payload codes;
  float largest = 0;  // The largest magnitude in it: infinity if any is not finite or readable.
  Ticket ticket{};
};

struct Stored {  // Answers each Sync, in order: everything before it is on disk.
  Round round;
};

struct SnapshotTaken {};

struct Merged {
  std::size_t chunk = 0;
  Payload packed;
  Digest digest = 0;

  // Over a sample of the trained values: the offers' variance, and their mean square.
  double variance = 0, mean_square = 0;
};

struct Amended {  // The run file has been edited.
  std::shared_ptr<const RunFile> run;
};

struct Fault {  // An effect failed, so the run must halt.
  std::string reason;
};

struct Quit {  // This coordinator must go, and another may take its place.
  std::string reason;
};

using Event = std::variant<Tick, Received, Disconnected, Loaded, Unpacked, Stored, Merged,
                           SnapshotTaken, Amended, Fault, Quit>;

// ---- Effects

struct WakeAt {  // Replaces the one before.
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
  Ticket ticket{};
};

struct SendAnchor {
  PeerId peer;
  std::vector<std::size_t> chunks;
  Round round;
};

struct Unpack {
  LoggedOffer offer;
  Codec codec;
  Ticket ticket{};
};

struct Store {  // Records reach the log in the order of these effects.
  Record record;
};

struct Sync {
  Round round;  // The last one closed.
};

struct TakeSnapshot {  // Of the state as it is now, while rounds go on. No merge is running.
  std::shared_ptr<const History> history;
  bool milestone = false;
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

struct Exit {          // The status says whether the run finished, stopped or failed.
  Message last_words;  // For any peer that has not been dismissed.
};

using Effect = std::variant<WakeAt, Send, Dismiss, Prepare, Load, SendAnchor, Unpack, Store, Sync,
                            TakeSnapshot, Merge, Publish, Announce, Exit>;
using Effects = std::vector<Effect>;

}  // namespace farsync::coordinator
