// Collectives on any memory: a GPU's goes by NCCL, and the host's over UCX.
#pragma once

#include <memory>

#include "device/backend.h"
#include "region_agent/collectives/collectives.h"

namespace farsync {

// Returns when `make_ucx_collectives` would. NCCL is loaded only once a GPU is used, and never in a
// region of one rank.
std::unique_ptr<Collectives> make_nccl_collectives(
    Collectives::Options options, const Backend& (*backends)(const Stream&) = backend_of);

}  // namespace farsync
