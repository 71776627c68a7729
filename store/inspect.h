// What a run's directory says, whether the run is going on, has ended, or died.
#pragma once

#include <optional>
#include <vector>

#include "proto/messages.h"
#include "store/disk.h"
#include "store/record_file.h"
#include "store/snapshot.h"

namespace farsync {

// The model after the last stored round, or after the last that counts no training beyond `step`.
Snapshot read_model(const Disk& disk, std::optional<Step> step = std::nullopt);

// Reads the tensors that are in no round, in the order in which their chunks were stored.
class FrozenReader {
 public:
  explicit FrozenReader(const Disk& disk);

  std::optional<FrozenChunk> next();  // Not to be called again after the last.

 private:
  RecordReader file_;
  const Layout layout_;
};

std::vector<FrozenChunk> read_frozen_chunks(const Disk& disk);

// The last status that was logged, brought up to the last stored round.
Status read_status(const Disk& disk);

struct KeptAnchor {
  Step step;
  Round round;
  bool milestone = false;
};

// Oldest first.
std::vector<KeptAnchor> kept_anchors(const Disk& disk);

}  // namespace farsync
