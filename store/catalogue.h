// The names of the files that hold a run. Logs are numbered from 1. A coordinator begins one when
// it starts and one with each snapshot, which has the same number.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "store/disk.h"

namespace farsync {

// The model's description, and the tensors that are in no round.
inline constexpr char kModelName[] = "model.bin";

std::string log_name(std::int64_t number);

// A milestone is a snapshot, or a region's saved state, that is never removed.
inline constexpr char kMilestoneSuffix[] = ".milestone";
std::string snapshot_name(std::int64_t number, bool milestone);
bool is_milestone(const std::string& name);

struct Catalogue {
  explicit Catalogue(const Disk& disk);

  std::int64_t next_number() const;

  std::map<std::int64_t, std::string> logs, snapshots;
};

}  // namespace farsync
