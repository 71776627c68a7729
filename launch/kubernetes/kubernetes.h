// A run on Kubernetes clusters that have KubeRay, with the settings of Google's GKE.
#pragma once

#include "launch/cluster.h"

namespace farsync::kubernetes {

std::unique_ptr<Cluster> open_cluster(Launch launch, Say say);

}  // namespace farsync::kubernetes
