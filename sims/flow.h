// Chunks stream through packing, links, cores and the disk, and all of those work at once. A large
// fragment has thousands, so the simulator follows only the first and the last.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/time.h"

namespace farsync::sims {

// What can hold a region up.
enum class Cause : std::uint8_t {
  steps,
  kernels,
  packing,
  latency,
  bandwidth,
  cap,
  window,
  loss,
  events,
  failures,
  coordinator_link,
  coordinator_cores,
  coordinator_disk,
};
inline constexpr int kCauses = static_cast<int>(Cause::coordinator_disk) + 1;

struct Flow {
  Time first, last;  // When its first chunk is through, and its last.
  double chunks = 1;

  // What the last chunk's time went on: its flight, and the stages.
  Seconds flight{}, longest_hold{};
  Cause flight_cause = Cause::latency;
  Cause cause = Cause::packing;

  // The stage that `took` longest sets the pace, and so is the cause of all of the time.
  void end_at(Time time, Seconds took, Cause stage) {
    if (took > longest_hold) cause = stage;
    longest_hold = std::max(longest_hold, took);
    last = time;
  }
};

// Workers that flows share: a disk, a pool of threads, or a network card.
class Stage {
 public:
  // There may be infinitely many workers.
  Stage(Cause cause, double workers) : cause_(cause), workers_(workers) {}

  // `work` is what the flow would take one worker. Flows must come in the order of their starts.
  // They share the stage, so a backlog holds up a flow's end and not its start.
  Flow pass(Flow flow, Seconds work) {
    const Seconds one_chunk = work / flow.chunks;
    busy_until_ = std::max(busy_until_, flow.first) + work / workers_;
    flow.end_at(std::max(flow.last + one_chunk, busy_until_),
                std::max(one_chunk, busy_until_ - flow.first), cause_);
    flow.first += one_chunk;
    return flow;
  }

 private:
  Cause cause_;
  double workers_;
  Time busy_until_;
};

}  // namespace farsync::sims
