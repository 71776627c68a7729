// The passes that a round makes over a chunk's values. Each reads and writes its operands once.
//
// Every implementation gives the bits of the scalar reference, whatever the calling thread's
// floating-point mode: that is what keeps one anchor across different machines. In the formulas w
// is a region's weights, g the anchor, e and o the residuals, and m the outer momentum.
//
// Anchors, residuals and momentum are whole blocks. Weights and codes need not be aligned. A task
// whose parts differ in size fails before anything is written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/buffer.h"
#include "core/settings.h"
#include "core/tensor.h"

namespace farsync {

// A chunk's weights: one buffer of f32, bf16 or f16 for each of its pieces, in order. Each piece
// starts on a block boundary of the chunk, and the rest of its last block is padding.
using ChunkWeights = std::vector<Buffer>;

// g = w, with zeros for padding.
struct CaptureTask {
  ChunkWeights weights;
  std::span<float> anchor;
};

// x = w − g + β·e, codes = encode(x), e' = x − decode(codes), where g is first rounded to w's type
// and x is zero in padding. An x that is not finite shows in what `inspect` says of the codes.
struct OfferTask {
  Codec codec;
  ChunkWeights weights;
  std::span<const float> anchor;
  std::span<const float> residual;  // Both are empty if β = 0.
  std::span<float> next_residual;
  std::span<std::byte> codes;
  Rate rate;
};

// g = g + decode(codes), then w = g + α·(w − g), and the digest of the new g.
struct AdoptTask {
  Codec codec;
  std::span<const std::byte> codes;  // Empty for an empty update, which leaves g as it is.
  std::span<float> anchor;
  std::int64_t first_block;
  ChunkWeights weights;  // All of them. One whose `data` is null is not mixed here.
  Digest* digest;        // Overwritten, not added to.
};

// w = g + α·(w − g), on any run of values: the second half of an adoption, for weights whose anchor
// another rank owns. Here and there, α = 0 means w = g without reading w.
struct MixTask {
  Buffer weights;
  const float* anchor;
  bool adds = false;  // Instead, w = w + g: these values are not the anchor but its update.
};

// d = Σ share·decode(offer), summed in order. Then m = μ·m + d and u = η·(d + μ·m), or u = d where
// there is no momentum buffer; u = u + β·o; update = encode(u); o = u − decode(update);
// g = g + decode(update). A denormal m counts as zero. Finite offers near fp32's limit can still
// overflow, so the caller bounds them with `inspect` first.
struct MergeTask {
  struct Offer {
    std::span<const std::byte> codes;
    float share;  // nᵢ / Σn
  };

  Codec codec;
  std::span<const Offer> offers;  // At least one.
  float lr, momentum_decay, feedback;
  std::span<float> momentum;  // Empty for averaged tensors and buffers.
  std::span<float> residual;  // Empty if β = 0.
  std::span<float> anchor;
  std::int64_t first_block;
  std::span<std::byte> update;
  std::optional<Codec> codec_down;  // The update's, if not the offers'.
  Rate rate;

  Codec update_codec() const { return codec_down.value_or(codec); }
};

// A rank's passes. A digest alone is an adoption with no codes and no weights.
class RankKernels {
 public:
  virtual ~RankKernels() = default;

  virtual Completion capture(std::span<const CaptureTask> tasks) const = 0;
  virtual Completion offer(std::span<const OfferTask> tasks, float feedback) const = 0;
  virtual Completion adopt(std::span<const AdoptTask> tasks, float mix) const = 0;
  virtual Completion mix(std::span<const MixTask> tasks, float mix) const = 0;
};

class Kernels : public RankKernels {
 public:
  // The coordinator's passes, on host memory. `merge` returns the digest of the new anchor.
  virtual Digest merge(const MergeTask& task) const = 0;
  virtual Digest digest(std::span<const float> anchor, std::int64_t first_block) const = 0;

  // A bound on the magnitude of what any bytes at all decode to as codes, and infinity if any of it
  // is not finite. For codes that `offer` made, it is the largest magnitude. Of int8 and int4
  // it reads the scales alone.
  virtual float inspect(Codec codec, std::span<const std::byte> codes) const = 0;
};

// Plain loops that define the results.
const Kernels& reference_kernels();

// Highway, on the best instruction set that this CPU has.
const Kernels& simd_kernels();

// CUDA, with one launch for a call, on the workspace's stream. All that a task points to is on that
// GPU, its digest included. There, weights must be aligned as their type is, and codes, anchors and
// residuals to 16 bytes, but for a MixTask's anchor.
class Workspace;
std::shared_ptr<const RankKernels> make_cuda_kernels(Workspace& workspace);

// The values of one block of a chunk's codes, for statistics that look at a sample.
void decode_block(Codec codec, std::span<const std::byte> codes, std::int64_t block,
                  std::span<float> values);

}  // namespace farsync
