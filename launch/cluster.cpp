#include "launch/cluster.h"

#include "launch/kubernetes/kubernetes.h"
#include "launch/ray/cluster.h"

namespace farsync {

std::unique_ptr<Cluster> open_cluster(Launch launch, Say say) {
  if (launch.platform == Platform::ray) return ray::open_cluster(std::move(launch), std::move(say));
  return kubernetes::open_cluster(std::move(launch), std::move(say));
}

}  // namespace farsync
