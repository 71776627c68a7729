// All that the coordinator's machine needs in order to carry on where another left off. With the
// tensors, it is what a snapshot holds, and what replaying the log brings up to date.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "core/layout.h"
#include "proto/records.h"
#include "rounds/digests.h"

namespace farsync::coordinator {

// A round with its update.
struct PastRound {
  std::shared_ptr<const RoundClosed> closed;
  Digest digest = 0;
  std::vector<KeptChunk> chunks;  // Those of its fragment, in order. No payloads if it is empty.
};

// In lockstep no region is more than P updates behind. In elastic mode one that falls further
// behind than this, and then loses its connection, joins again.
inline std::size_t rounds_kept(const SyncSettings& sync) {
  return sync.mode == Mode::elastic ? 2 * sync.fragments + 2 : sync.fragments;
}

struct History {
  std::shared_ptr<const Layout> layout;
  Round round;  // The last one merged.
  Step step;
  Course course;
  Digests digests;
  std::deque<std::shared_ptr<const PastRound>> kept;  // The last few, up to `round`.
  std::vector<Standing> standings;                    // Later regions have none yet.

  void add(std::shared_ptr<const PastRound> past) {
    const RoundClosed& closed = *past->closed;
    round = closed.call.round;
    step = closed.step;
    course = closed.course;
    kept.push_back(std::move(past));
    if (kept.size() > rounds_kept(closed.call.sync)) kept.pop_front();
  }
};

// What of a run file's settings rounds run under. The quorum and the timeout are the coordinator's
// own affair, and may differ each time it starts.
inline Tuning tuning_of(SyncSettings sync, const OuterSettings& outer) {
  sync.quorum = SyncSettings{}.quorum;
  sync.timeout = SyncSettings{}.timeout;
  return {sync, outer};
}

// A run that goes on from an earlier anchor skips the rounds that may have been open, and starts
// with the first fragment. So no round's number is ever used twice.
inline Round round_after_break(Round last, const SyncSettings& sync) {
  const std::int64_t beyond = last.number + static_cast<std::int64_t>(2 * rounds_kept(sync));
  return {(beyond / sync.fragments + 1) * sync.fragments};
}

}  // namespace farsync::coordinator
