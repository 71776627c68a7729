// What every implementation of the collectives refuses, before it enqueues anything.
#pragma once

#include <span>

#include "region_agent/collectives/collectives.h"

namespace farsync::collectives {

void check_options(const Collectives::Options& options);
void check_rank(int rank, int ranks);
void check_buffer(const Buffer& buffer);
void check_reduction(DType type, Reduction reduction);

// Of a reduce-scatter or an all-gather.
void check_share(const Buffer& values, const Buffer& share, int rank, int ranks);

// Of an all-to-all. A parcel from a rank to itself may stay where it is.
void check_parcels(std::span<const Parcel> sends, std::span<const Parcel> receives, int rank,
                   int ranks);

}  // namespace farsync::collectives
