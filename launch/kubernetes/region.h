// A region's manifests: a RayJob whose workers are its nodes, and the volume that they save in.
#pragma once

#include <vector>

#include "launch/kubernetes/manifest.h"
#include "launch/launched.h"
#include "wan/endpoint.h"

namespace farsync::kubernetes {

// Where its volume is mounted.
std::string state_dir_of(const RegionSettings& region);

// In the order in which they are to be made. They refer to a Secret of the same name.
std::vector<Json> region_objects(const Launch& launch, const RegionSettings& region,
                                 const Endpoint& coordinator);

// A pod like one of its nodes, but with no way into the run, which only waits.
Json shell_pod(const RunFile& run, const RegionSettings& region);

// `command` as it is to be run in that pod, with NCCL set up as for the region's ranks.
std::vector<std::string> in_shell_pod(const RunFile& run, const RegionSettings& region,
                                      const std::vector<std::string>& command);

}  // namespace farsync::kubernetes
