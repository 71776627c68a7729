#include "store/room.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>

#include "core/error.h"
#include "core/layout.h"
#include "core/units.h"

namespace farsync {

std::uint64_t usable_memory() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_AS, &limit);
  struct sysinfo machine = {};
  if (::sysinfo(&machine) != 0) return limit.rlim_cur;
  return std::min<std::uint64_t>(limit.rlim_cur,
                                 (machine.totalram + machine.totalswap) * machine.mem_unit);
}

void check_room_for(std::span<const TensorSpec> tensors, std::uint64_t memory) {
  // A list of chunks is there twice while it grows.
  constexpr std::uint64_t kBytesOfChunk = 2 * (sizeof(Chunk) + sizeof(Piece));
  std::uint64_t blocks = 0, anchor = 0;
  for (const TensorSpec& tensor : tensors) {
    const std::uint64_t own = blocks_for(count_of(tensor.shape));
    blocks += own;
    if (is_synchronised(tensor.kind)) anchor += own * kBlockValues * sizeof(float);
  }
  const std::uint64_t needed = anchor + blocks / kMaxChunkBlocks * kBytesOfChunk;
  if (needed > memory) {
    refuse("the model's anchor and layout take {}, and the coordinator has {} of memory",
           format_bytes(static_cast<double>(needed)), format_bytes(static_cast<double>(memory)));
  }
}

}  // namespace farsync
