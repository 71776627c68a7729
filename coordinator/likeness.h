// How alike the regions' offers are, from a sample of their blocks.
#pragma once

#include <span>
#include <vector>

#include "core/layout.h"
#include "core/payload.h"
#include "core/settings.h"

namespace farsync {

// Sums of squares, over one chunk or many.
struct Likeness {
  struct Offer {
    bool counted = false;
    double size = 0;       // Of its delta.
    double deviation = 0;  // Of its difference from the offers' mean.
  };

  std::int64_t values = 0;
  std::vector<Offer> offers;  // For each region.

  int count() const;
  double variance() const;
  double mean_square() const;  // With fewer than two offers it is zero, as the variance is.

  // Root mean squares for one value. The second takes two offers or more.
  double from_anchor(std::size_t region) const;
  double from_others(std::size_t region) const;

  Likeness& operator+=(const Likeness& other);
};

// An estimate for the whole chunk. Empty codes are left out.
Likeness sample_likeness(Codec codec, const Chunk& chunk, std::span<const Payload> offers);

}  // namespace farsync
