// What a run's log says, whether the run is going on, has finished, or died.
#pragma once

#include <optional>
#include <vector>

#include "proto/messages.h"
#include "store/disk.h"
#include "store/snapshot.h"

namespace farsync {

// The model after the last stored round, or after the last that counts no training beyond `step`.
// Each round's result is checked against the digest that the coordinator logged.
Snapshot replay(const Disk& disk, std::optional<Step> step = std::nullopt);

// The FrozenChunks, in the order in which they were logged.
std::vector<FrozenChunk> read_frozen_chunks(const Disk& disk);

// The last status that was logged, brought up to the last stored round.
Status read_status(const Disk& disk);

}  // namespace farsync
