// What there is to say about a choice of codecs.
#pragma once

#include <string>
#include <vector>

#include "core/settings.h"

namespace farsync {

// A codec with as much of the rate as it uses: "int4", "entropy at 1.5 bits", "topk at 3.125%".
std::string label_of(Codec codec, const Rate& rate);

// Where the settings go beyond what was shown to be safe (docs/codecs.md), or have no effect.
std::vector<std::string> warnings_about(const SyncSettings& sync);

}  // namespace farsync
