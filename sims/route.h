// All that takes time between the state machines: a message's way from one to the other, and the
// coordinator's storing and merging. The machines see one chunk for each fragment, which stands for
// all of its chunks, and whose payload is a size alone.
#pragma once

#include <memory>
#include <optional>

#include "proto/messages.h"
#include "sims/costs.h"
#include "sims/ledger.h"
#include "sims/network.h"

namespace farsync::sims {

struct World {
  const RunFile& run;
  const Costs& costs;
  Clock& clock;
  Network& network;
  Ledger& ledger;
};

// What a message's timing depends on.
struct Parcel {
  enum class Kind : std::uint8_t { control, anchor, round };

  Kind kind = Kind::control;
  double payload_bytes = 0, frame_bytes = 0;
  Round round;
};

class Route {
 public:
  virtual ~Route() = default;

  // A chunk counts as arrived once it is unpacked and, going up, written to the log.
  virtual void up(int region, const Parcel& parcel, Task arrived) = 0;
  virtual void down(int region, const Parcel& parcel, Task arrived) = 0;

  virtual void sync(std::optional<Round> closed, Task done) = 0;
  virtual void merge(Round round, Task done) = 0;

  // When the first chunk of the latest merge was ready.
  virtual Time first_merged() const = 0;
};

// farsync's own way: through the coordinator's link, cores and disk.
std::unique_ptr<Route> make_star(const World& world);

// Regions all-reduce among themselves, and the coordinator's machine only keeps count. `world.run`
// must come from `as_ring`.
std::unique_ptr<Route> make_ring(const World& world);

// The run with each region's link leading to the next region instead, and free of TCP's window.
RunFile as_ring(RunFile run);

// What each region sends in an all-reduce of so many bytes.
double ring_share(const RunFile& run, double bytes);

}  // namespace farsync::sims
