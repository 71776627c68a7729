// Everything that crosses the wire, as plain structs, in the order in which a run uses it.
// "↑" goes to the coordinator and "↓" comes from it.
//
// Messages with a `payload` are striped over a peer's streams, and may overtake any other. The rest
// arrive in the order sent.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/payload.h"
#include "core/settings.h"
#include "core/tensor.h"
#include "core/time.h"
#include "proto/status.h"

namespace farsync {

enum class Role : std::uint8_t { rank, node, reader };
enum class PeerId : std::uint64_t {};

// Who is at the other end of a connection. It is settled on connecting, and no message changes it.
struct Peer {
  PeerId id{};
  Role role = Role::reader;
  std::string region;
};

// ---- Connections

// ↑ Opens every stream. Streams with the same session belong to one peer.
struct Hello {
  Role role = Role::reader;
  std::string region;
  std::uint64_t session = 0;
};

// Either way, on an idle stream. The coordinator's first tells the peer how much silence it bears.
struct Heartbeat {
  Seconds timeout{};
};

// Either way: the sender gives up.
struct Failure {
  std::string reason;
};

// ---- Joining

// ↑ Asks for a Welcome. It claims nothing, so any process may look up its place.
struct Enter {};

// ↓
struct Welcome {
  std::uint64_t seed = 0;
  int region_index = 0;
  int region_count = 1;
  SyncSettings sync;
  Seconds wait{};
};

// ↑ Claims a rank's place, and gives the address at which its region's collectives reach it.
struct Meet {
  int rank = 0;
  int ranks = 1;
  std::string address;
};

// ↓ Every rank's address, once all have claimed their places.
struct Roster {
  std::vector<std::string> addresses;
};

// ↑ From rank 0, which has checked that the other ranks have the same.
struct Model {
  std::vector<TensorSpec> tensors;
};

// ↑ With the digest of the weights in the chunks that this rank owns.
struct Join {
  Digest owned_digest = 0;
};

// ↓ Asks the first region for its weights, as the first anchor.
struct Upload {};

// Either way: one chunk of the anchor as fp32, padding included.
struct AnchorChunk {
  std::size_t chunk = 0;
  Payload payload;
};

// Either way: one chunk of the tensors that are in no round.
struct FrozenChunk {
  std::size_t chunk = 0;
  Payload payload;
};

// ↓ The region's model is the run's. If this rank's weights are not, its chunks follow.
struct Admit {
  bool download = false;
  Digest owned_digest = 0;
};

struct Ready {};  // ↑ This rank holds the anchor.
struct Start {};  // ↓ So do all the others.

// ---- Rounds

// ↑ From every rank, in every round. With no samples the offer is empty, and has no chunks.
struct Offer {
  Round round;
  Step step;
  std::int64_t samples = 0;
  bool counts_steps = false;  // The trainer gave no sample count.
  bool drained = false;       // The region is done, and has nothing left after this.

  bool operator==(const Offer&) const = default;
};

// ↑ From the chunk's owner: its packed codes.
struct OfferChunk {
  Round round;
  std::size_t chunk = 0;
  Payload payload;
};

// ↓ To the chunk's owner in each region.
struct UpdateChunk {
  Round round;
  std::size_t chunk = 0;
  Payload payload;
};

// ↓ To every rank, once the round is merged.
struct Update {
  Round round;
  bool empty = false;
  bool last = false;
  Digest digest = 0;        // Of the whole anchor.
  Digest owned_digest = 0;  // Of this rank's chunks of this fragment.
};

// ↑ This rank has adopted the last update, and its share of the anchor has this digest.
struct Finish {
  Digest owned_digest = 0;
};

// ↓ To ranks and nodes: every rank has.
struct Finished {};

// ---- Nodes

// ↑ With a free port, in case this node is the one that hosts PyTorch's rendezvous.
struct Enlist {
  std::string host;
  int port = 0;
};

// ↓ Once all the region's nodes have enlisted.
struct Placement {
  std::string run;
  int node = 0;
  int nodes = 1;
  int ranks_per_node = 1;
  Enlist master;
  std::string state_dir;
  std::map<std::string, std::string> env;
};

// ---- Readers

struct StatusRequest {};  // ↑ Answered by a Status.

// ↑ Answered by a Manifest, and every chunk of its layout.
struct AnchorRequest {};

// ↓ Describes the chunks that follow.
struct Manifest {
  Model model;
  int fragments = 1;
  Round round;
  Step step;
};

using Message = std::variant<Hello, Heartbeat, Failure, Enter, Welcome, Meet, Roster, Model, Join,
                             Upload, AnchorChunk, FrozenChunk, Admit, Ready, Start, Offer,
                             OfferChunk, UpdateChunk, Update, Report, Finish, Finished, Enlist,
                             Placement, StatusRequest, Status, AnchorRequest, Manifest>;

}  // namespace farsync
