// For a process that is nothing but a coordinator.
#pragma once

#include <malloc.h>

#include <climits>

namespace farsync {

// Every round needs the buffers that the last one freed. Left to itself glibc hands those back to
// the kernel, and faulting them in again takes longer than all the work that is done in them.
inline void keep_freed_memory() {
  constexpr int kArenaBytes = 64 << 20;  // With less padding, a thread's arena shrinks regardless.
  ::mallopt(M_MMAP_THRESHOLD, kArenaBytes / 2);
  ::mallopt(M_TOP_PAD, kArenaBytes);
  ::mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

}  // namespace farsync
