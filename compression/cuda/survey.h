// What a rule may ask of a block (rules/rule.h), on a warp. Each answer is one sum over the lanes,
// so they all take the same way through the rule.
#pragma once

#include "compression/cuda/block.h"
#include "compression/rules.h"

namespace farsync::cuda {

template <class Warp>
struct Survey {
  const Warp& warp;
  const Values& x;
  int base = 0;

  FARSYNC_DEVICE Survey grades(int from) const { return {warp, x, from}; }

  FARSYNC_DEVICE int cost(const rules::Costs& costs, int cut) const {
    return sum([&](std::uint32_t own, int) { return costs.of(rules::key_of(own) - base - cut); });
  }

  FARSYNC_DEVICE int count_above(std::uint32_t magnitude) const {
    return sum([&](std::uint32_t own, int) { return own > magnitude; });
  }

  FARSYNC_DEVICE int count_equal(std::uint32_t magnitude, int among_first) const {
    return sum(
        [&](std::uint32_t own, int place) { return own == magnitude && place < among_first; });
  }

  template <class Term>
  FARSYNC_DEVICE int sum(const Term& term) const {
    std::uint32_t own = 0;
    FARSYNC_EACH(i, kLaneValues) {
      own += term(arithmetic::magnitude_of(x.at[i]), place_of(warp.lane(), i));
    }
    return static_cast<int>(warp.sum(own));
  }
};

template <class Warp>
FARSYNC_DEVICE Coded<Codec::int8> encode_by_rule(const Warp& warp, Codec codec,
                                                 const rules::Plan& plan, Values x, int block) {
  const rules::Cut cut =
      rules::cut_for(codec, plan, Survey<Warp>{warp, x}, largest_in(warp, x), block);
  FARSYNC_EACH(i, kLaneValues) {
    if (!cut.keeps(x.at[i], place_of(warp.lane(), i))) x.at[i] = 0;
  }
  return Coded<Codec::int8>::rounded(x, scaling_for(cut.scale));
}

}  // namespace farsync::cuda
