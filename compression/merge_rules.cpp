#include "compression/merge_rules.h"

#include "compression/host_kernels.h"
#include "compression/merge_rules/direction.h"

namespace farsync {
namespace {

merge_rules::Rule* function_of(MergeRule rule) {
  switch (rule) {
    case MergeRule::mean: break;
    case MergeRule::direction: return merge_rules::direction;
  }
  fail("the merge rule \"{}\" is part of the kernels", name_of(rule));
}

// An adoption into an anchor of zeros.
std::vector<float> decoded(Codec codec, std::span<const std::byte> codes, const Chunk& chunk) {
  std::vector<float> values(chunk.padded_values());
  Digest unused = 0;
  const AdoptTask task{codec, codes, values, 0, {{nullptr, std::ssize(values)}}, &unused};
  simd_kernels().adopt({&task, 1}, 0).wait();
  return values;
}

}  // namespace

std::vector<float> merge_by_rule(MergeRule rule, Codec codec,
                                 std::span<const MergeTask::Offer> offers, const Chunk& chunk) {
  std::vector<std::vector<float>> values;
  for (const MergeTask::Offer& offer : offers) values.push_back(decoded(codec, offer.codes, chunk));

  const StandardFloatMode mode;
  std::vector<float> delta(chunk.padded_values());
  for (const Piece& piece : chunk.pieces) {
    std::vector<merge_rules::Offer> parts;
    parts.reserve(offers.size());
    for (std::size_t i = 0; i < offers.size(); ++i) {
      parts.push_back({std::span(values[i]).subspan(piece.offset, piece.count), offers[i].share});
    }
    function_of(rule)(parts, std::span(delta).subspan(piece.offset, piece.count));
  }
  return delta;
}

}  // namespace farsync
