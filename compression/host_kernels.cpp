#include "compression/host_kernels.h"

#include <algorithm>

#include "compression/task_checks.h"

namespace farsync {

Completion HostKernels::capture(std::span<const CaptureTask> tasks) const {
  for (const CaptureTask& task : tasks) check_task(task);
  const StandardFloatMode mode;
  for (const CaptureTask& task : tasks) {
    float* anchor = task.anchor.data();
    for (const Buffer& piece : task.weights) {
      float* const next = anchor + blocks_for(piece.count) * kBlockValues;
      capture_piece(piece, anchor);
      std::fill(anchor + piece.count, next, 0.0F);
      anchor = next;
    }
  }
  return {};
}

Completion HostKernels::offer(std::span<const OfferTask> tasks, float feedback) const {
  for (const OfferTask& task : tasks) check_task(task);
  const StandardFloatMode mode;
  for (const OfferTask& task : tasks) offer_chunk(task, feedback);
  return {};
}

Completion HostKernels::adopt(std::span<const AdoptTask> tasks, float mix) const {
  for (const AdoptTask& task : tasks) check_task(task);
  const StandardFloatMode mode;
  for (const AdoptTask& task : tasks) *task.digest = adopt_chunk(task, mix);
  return {};
}

Completion HostKernels::mix(std::span<const MixTask> tasks, float mix) const {
  for (const MixTask& task : tasks) check_task(task);
  const StandardFloatMode mode;
  for (const MixTask& task : tasks) mix_run(task, mix);
  return {};
}

Digest HostKernels::merge(const MergeTask& task) const {
  check_task(task);
  const StandardFloatMode mode;
  return merge_chunk(task);
}

Digest HostKernels::digest(std::span<const float> anchor, std::int64_t first_block) const {
  check_whole_blocks(anchor);
  return digest_blocks(anchor, first_block);
}

float HostKernels::inspect(Codec codec, std::span<const std::byte> codes) const {
  const StandardFloatMode mode;
  return arithmetic::float_of(std::min(largest_magnitude({codec, codes}), arithmetic::kInfinity));
}

}  // namespace farsync
