// The coordinator's manifests: a Job that ends with the run, its disk, which does not, and the load
// balancer at which regions find it.
#pragma once

#include <vector>

#include "launch/kubernetes/manifest.h"

namespace farsync::kubernetes {

inline constexpr int kCoordinatorPort = 7000;
inline constexpr char kDiskPath[] = "/disk";
inline constexpr char kRunPath[] = "/disk/run";

// What it is sized for, if the run file has no model.parameters.
inline constexpr std::int64_t kAssumedParameters = 1'000'000'000;

// In the order in which they are to be made. They refer to a Secret of the same name.
std::vector<Json> coordinator_objects(const RunFile& run);

// A pod that has the coordinator's disk, and only waits. It has the memory to replay the run's log
// if `replays`.
Json reader_pod(const RunFile& run, bool replays);

}  // namespace farsync::kubernetes
