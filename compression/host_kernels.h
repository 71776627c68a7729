// What the kernels for host memory have in common: they check that a task's parts fit together, set
// the floating-point mode, and finish the work before they return.
#pragma once

#include <cfenv>
#include <cstdint>
#include <span>

#include "compression/codes.h"
#include "compression/kernels.h"

namespace farsync {

// For its lifetime the thread rounds to nearest, keeps denormals and traps nothing. Processors
// agree on denormals, but not on just which results to flush. Compilers move arithmetic across a
// change of mode, so what depends on it belongs behind a call that they cannot inline.
class StandardFloatMode {
 public:
  StandardFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~StandardFloatMode() { std::fesetenv(&callers_); }

  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
  std::fenv_t callers_;
};

class HostKernels : public Kernels {
 public:
  Completion capture(std::span<const CaptureTask> tasks) const final;
  Completion offer(std::span<const OfferTask> tasks, float feedback) const final;
  Completion adopt(std::span<const AdoptTask> tasks, float mix) const final;
  Completion mix(std::span<const MixTask> tasks, float mix) const final;
  Digest merge(const MergeTask& task) const final;
  Digest digest(std::span<const float> anchor, std::int64_t first_block) const final;
  float inspect(Codec codec, std::span<const std::byte> codes) const final;

 private:
  // Each gets a checked task, in the standard mode. `capture_piece` may write to the padding.
  virtual void capture_piece(const Buffer& weights, float* anchor) const = 0;
  virtual void offer_chunk(const OfferTask& task, float feedback) const = 0;
  virtual Digest adopt_chunk(const AdoptTask& task, float mix) const = 0;
  virtual void mix_run(const MixTask& task, float mix) const = 0;
  virtual Digest merge_chunk(const MergeTask& task) const = 0;
  virtual Digest digest_blocks(std::span<const float> anchor, std::int64_t first_block) const = 0;

  // The bits of the bound that `inspect` gives, which may be a NaN's.
  virtual std::uint32_t largest_magnitude(Codes<const std::byte> codes) const = 0;
};

}  // namespace farsync
