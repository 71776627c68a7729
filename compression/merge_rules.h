// Ways to make one delta out of the regions' offers, other than the mean that the kernels take.
#pragma once

#include <span>
#include <vector>

#include "compression/kernels.h"
#include "core/layout.h"

namespace farsync {

namespace merge_rules {

struct Offer {
  std::span<const float> values;  // Finite, and at most 2⁶⁴.
  float share;                    // nᵢ / Σn
};

// A rule takes the offers for one piece, which is as much of a tensor as lies in one chunk, in the
// run file's order. `delta` is as long, and holds zeros. A replay must give the same bits, on any
// machine: so sum in a fixed order, and use no function of <cmath> that may round, but `sqrt`.
using Rule = void(std::span<const Offer> offers, std::span<float> delta);

}  // namespace merge_rules

// d for a chunk, padding included.
std::vector<float> merge_by_rule(MergeRule rule, Codec codec,
                                 std::span<const MergeTask::Offer> offers, const Chunk& chunk);

}  // namespace farsync
