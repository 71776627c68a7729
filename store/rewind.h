// Takes a run back to an earlier anchor, with the outer optimizer's state of that time.
#pragma once

#include "core/time.h"
#include "store/disk.h"

namespace farsync {

// The run goes on from the last stored round that counts no training beyond `step`, and that
// round's step is returned. Nothing is removed: the later anchors stay until they age out.
Step rewind(Disk& disk, Step step);

}  // namespace farsync
