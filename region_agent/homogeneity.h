// The ranks of a region tell each other what they train on.
#pragma once

#include <span>
#include <string_view>

#include "core/device_kind.h"
#include "region_agent/collectives/collectives.h"
#include "region_agent/held_tensor.h"

namespace farsync {

// Collective. Refuses a region that mixes kinds of device, or has another than the run file's, and
// otherwise connects its GPUs. The check itself uses host memory only: until it has passed, the
// ranks may disagree about which library a tensor travels by.
void agree_on_device(std::string_view region, DeviceKind device,
                     std::span<const HeldTensor> tensors, Collectives& collectives, int ranks);

}  // namespace farsync
