#include "compression/task_checks.h"

#include <iterator>
#include <string_view>

#include "compression/codec.h"
#include "core/error.h"
#include "core/layout.h"

namespace farsync {
namespace {

void check_piece(const Buffer& weights) {
  if (weights.data == nullptr && weights.count > 0) {
    fail("a piece of {} weights has no memory", weights.count);
  }
  if (weights.type != DType::f32 && weights.type != DType::bf16 && weights.type != DType::f16) {
    fail("weights of type {} cannot be synchronised: use f32, bf16 or f16", name_of(weights.type));
  }
}

// Checks a task's other parts against its anchor.
class Fit {
 public:
  explicit Fit(std::span<const float> anchor) : blocks_(std::ssize(anchor) / kBlockValues) {
    if (anchor.size() % kBlockValues != 0) {
      fail("an anchor of {} values is not whole blocks of {}", anchor.size(), kBlockValues);
    }
  }

  void weights(const ChunkWeights& pieces, bool may_be_absent = false) const {
    std::int64_t blocks = 0;
    for (const Buffer& piece : pieces) {
      if (piece.data != nullptr || !may_be_absent) check_piece(piece);
      blocks += blocks_for(piece.count);
    }
    check("blocks of weights", blocks, blocks_);
  }

  void codes(Codec codec, std::span<const std::byte> codes) const {
    check("bytes of codes", codes.size(), codes_size(codec, blocks_));
  }

  void optional(std::string_view what, std::span<const float> values) const {
    if (!values.empty()) check(what, values.size(), blocks_ * kBlockValues);
  }

 private:
  void check(std::string_view what, std::size_t seen, std::size_t wanted) const {
    if (seen != wanted)
      fail("a chunk of {} blocks takes {} {}, not {}", blocks_, wanted, what, seen);
  }

  std::int64_t blocks_;
};

}  // namespace

void check_task(const CaptureTask& task) { Fit(task.anchor).weights(task.weights); }

void check_task(const OfferTask& task) {
  const Fit fit(task.anchor);
  fit.weights(task.weights);
  fit.optional("values of residual", task.residual);
  fit.optional("values of residual", task.next_residual);
  fit.codes(task.codec, task.codes);
}

void check_task(const AdoptTask& task) {
  const Fit fit(task.anchor);
  fit.weights(task.weights, /*may_be_absent=*/true);
  if (!task.codes.empty()) fit.codes(task.codec, task.codes);
}

void check_task(const MixTask& task) { check_piece(task.weights); }

void check_task(const MergeTask& task) {
  if (task.offers.empty()) fail("a merge takes at least one offer");
  const Fit fit(task.anchor);
  for (const MergeTask::Offer& offer : task.offers) fit.codes(task.codec, offer.codes);
  fit.optional("values of momentum", task.momentum);
  fit.optional("values of residual", task.residual);
  fit.codes(task.update_codec(), task.update);
}

void check_whole_blocks(std::span<const float> anchor) { const Fit fit(anchor); }

}  // namespace farsync
