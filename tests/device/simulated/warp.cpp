#include "tests/device/simulated/warp.h"

#include <ucontext.h>

#include <algorithm>

#include "device/cuda/launch.h"

namespace farsync::test::simulated {

using cuda::kLanes;

// The runtime's lock lets one kernel run at a time.
struct Warp::Lanes {
  ucontext_t launcher, contexts[kLanes];
  std::byte stacks[kLanes][64 << 10];
  const std::function<void(const Warp&)>* program;
  std::int64_t warps;
  Meeting meeting;
  std::uint32_t so_far, result;
};

Warp::Lanes& Warp::lanes() {
  static Lanes all;
  return all;
}

void Warp::run(std::int64_t warps, const std::function<void(const Warp&)>& program) {
  Lanes& all = lanes();
  all.program = &program;
  all.warps = warps;
  for (int lane = 0; lane < kLanes; ++lane) {
    ucontext_t& context = all.contexts[lane];
    getcontext(&context);
    context.uc_stack = {.ss_sp = all.stacks[lane], .ss_size = sizeof all.stacks[lane]};
    context.uc_link = &all.launcher;
    makecontext(&context, reinterpret_cast<void (*)()>(run_lane), 1, lane);
  }
  swapcontext(&all.launcher, &all.contexts[0]);
}

// Backwards, since a GPU keeps no order among warps.
void Warp::run_lane(int lane) {
  for (std::int64_t index = lanes().warps; index-- > 0;) {
    const Warp warp(index, lane);
    (*lanes().program)(warp);
    warp.meet(Meeting::exit, 0);
  }
}

// Lanes take turns in a ring, so by the time that this one runs again, all have been here.
std::uint32_t Warp::meet(Meeting meeting, std::uint32_t own) const {
  Lanes& all = lanes();
  if (lane_ == 0) {
    all.meeting = meeting;
    all.so_far = 0;
  }
  if (meeting != all.meeting) fault("lanes of one warp that went different ways");
  all.so_far = meeting == Meeting::max ? std::max(all.so_far, own) : all.so_far + own;
  if (lane_ == kLanes - 1) all.result = all.so_far;
  swapcontext(&all.contexts[lane_], &all.contexts[(lane_ + 1) % kLanes]);
  return all.result;
}

}  // namespace farsync::test::simulated
