// The GPUs that NCCL's tests run on: the machine's own, or with FARSYNC_MOCK_GPU=1 a mock.
#pragma once

#include "device/backend.h"
#include "tests/collectives/region.h"

namespace farsync::test {

bool gpus_are_mocked();
const farsync::Backend& mock_backend();

// In a rank's own process: its GPU, and a stream of that.
const farsync::Backend& gpu_backend();
const Stream& rank_stream();

// Makes the collectives as an agent does, for buffers that the test itself puts on the GPU. The
// one in `backends()` takes the host's buffers, and carries them there and back.
const Backend& unstaged();

std::unique_ptr<Collectives> staged(std::unique_ptr<Collectives> collectives,
                                    WhileWaiting while_waiting);

}  // namespace farsync::test
