// The collectives as NCCL's calls, and as copies where a rank needs nobody else. Their arguments
// have been checked.
#pragma once

#include <span>

#include "region_agent/collectives/collectives.h"
#include "region_agent/collectives/communicator.h"

namespace farsync::collectives {

// Refuses what `check_reduction` does, and what NCCL has no arithmetic for.
void check_nccl_reduction(DType type, Reduction reduction);

struct NcclCalls {
  int rank, ranks;

  void all_reduce(Communicator& on, const Buffer& values, Reduction reduction) const;
  void reduce_scatter(Communicator& on, const Buffer& values, const Buffer& share,
                      Reduction reduction) const;
  void all_gather(Communicator& on, const Buffer& share, const Buffer& values) const;
  void all_to_all(Communicator& on, std::span<const Parcel> sends,
                  std::span<const Parcel> receives) const;
  void broadcast(Communicator& on, const Buffer& values, int root) const;
};

}  // namespace farsync::collectives
