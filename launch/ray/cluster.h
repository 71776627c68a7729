// A run on Ray clusters. Each region is a job in its own, and the coordinator is one on a head
// node.
#pragma once

#include "launch/cluster.h"

namespace farsync::ray {

// Refuses settings that Ray cannot carry out. It asks no cluster.
std::unique_ptr<Cluster> open_cluster(Launch launch, Say say);

}  // namespace farsync::ray
