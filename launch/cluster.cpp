#include "launch/cluster.h"

#include "core/error.h"
#include "launch/kubernetes/kubernetes.h"

namespace farsync {

std::unique_ptr<Cluster> open_cluster(Launch launch, Say say) {
  if (launch.platform != Platform::kubernetes) refuse("this version launches only on kubernetes");
  return kubernetes::open_cluster(std::move(launch), std::move(say));
}

}  // namespace farsync
