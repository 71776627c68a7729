// A whole model as of one round: the anchor, and the tensors that are in no round.
#pragma once

#include <memory>
#include <vector>

#include "core/layout.h"
#include "core/payload.h"
#include "core/time.h"

namespace farsync {

struct Snapshot {
  std::shared_ptr<const Layout> layout;
  Round round;
  Step step;
  std::vector<Payload> chunks;  // As in AnchorChunk and FrozenChunk, for every chunk of the layout.
};

}  // namespace farsync
