// Collectives on host memory, over what UCX finds between two ranks: shared memory, RDMA or TCP.
#pragma once

#include <memory>

#include "region_agent/collectives/collectives.h"

namespace farsync {

// Returns once every rank has called `meet`, and those of this node have greeted each other. An
// address is not text. A region of one rank needs neither `meet` nor UCX.
std::unique_ptr<Collectives> make_ucx_collectives(Collectives::Options options);

}  // namespace farsync
