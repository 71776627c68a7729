// How alike the regions' offers are, from a sample of their blocks.
#pragma once

#include <span>

#include "core/layout.h"
#include "core/payload.h"
#include "core/settings.h"

namespace farsync {

struct Likeness {
  double variance = 0;     // Across the offers, summed over the sample.
  double mean_square = 0;  // Likewise.
};

// Empty codes are left out. With fewer than two offers, the result is zero.
Likeness sample_likeness(Codec codec, const Chunk& chunk, std::span<const Payload> offers);

}  // namespace farsync
