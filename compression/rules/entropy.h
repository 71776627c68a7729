// `entropy` rounds each block to the step at which its levels pack into about `bits` a value.
//
// A step that is a multiple of the root mean square would meet the budget for one shape of
// distribution only. Instead, each candidate step is priced by the code lengths that its levels
// would have. That is an upper bound on their entropy which is tight to first order, so it holds
// for light and heavy tails alike.
#pragma once

#include <algorithm>
#include <climits>

#include "compression/rules/rule.h"

namespace farsync::rules {

struct Entropy {
  // The amount is what a block's values may cost.
  static Plan plan(const Rate& rate) {
    struct Knot {
      int block_bits, amount;
      int costs[Costs::kBins];
    };
    // From benchmarks/fit_entropy_costs.py. Costs are in twelfths of a bit, beyond those of a zero.
    static constexpr Knot kKnots[] = {
        {64, 557, {0, 72, 72, 72, 141, 159, 177, 195, 213, 231, 249, 255, 255, 255, 255, 255}},
        {96, 836, {0, 62, 62, 62, 119, 137, 155, 173, 191, 209, 227, 245, 255, 255, 255, 255}},
        {128, 1113, {0, 55, 55, 55, 112, 144, 162, 180, 198, 216, 234, 252, 255, 255, 255, 255}},
        {192, 1594, {0, 44, 44, 44, 96, 129, 147, 165, 183, 201, 219, 237, 255, 255, 255, 255}},
        {256, 2020, {0, 36, 36, 36, 81, 107, 154, 172, 190, 208, 226, 244, 255, 255, 255, 255}},
        {384, 2508, {0, 22, 22, 22, 56, 76, 114, 153, 171, 189, 207, 225, 243, 255, 255, 255}},
        {512, 2760, {0, 13, 13, 13, 36, 49, 80, 113, 154, 172, 190, 208, 226, 244, 255, 255}},
        {640, 2801, {0, 7, 7, 7, 21, 31, 52, 79, 114, 151, 169, 187, 205, 223, 241, 255}},
        {768, 2853, {0, 4, 4, 4, 12, 18, 32, 51, 80, 112, 149, 167, 185, 203, 221, 239}},
        {1024, 2816, {0, 1, 1, 1, 3, 5, 10, 18, 33, 52, 80, 111, 148, 166, 184, 202}},
    };
    const int wanted = static_cast<int>(std::clamp(rate.bits, kMinBits, kMaxBits) * kBlockValues);
    const Knot* above = kKnots + 1;
    while (above->block_bits < wanted) ++above;
    const Knot* const below = above - 1;
    const auto between = [&](int low, int high) {
      const int width = above->block_bits - below->block_bits, past = wanted - below->block_bits;
      return (low * (width - past) + high * past + width / 2) / width;
    };
    Plan plan{between(below->amount, above->amount)};
    for (int bin = 0; bin < Costs::kBins; ++bin) {
      const std::uint64_t cost = between(below->costs[bin], above->costs[bin]);
      (bin < 8 ? plan.costs.low : plan.costs.high) |= cost << (bin % 8 * 8);
    }
    return plan;
  }

  template <class Survey>
  FARSYNC_RULE static Cut cut(const Plan& plan, const Survey& survey, std::uint32_t largest,
                              int block) {
    // So near to fp32's limit, rounding to a coarse step could overflow.
    const int top = key_of(largest);
    if (largest >= arithmetic::bits_of(0x1p120F)) return {scale_at(top - 6 * kOctave)};

    // Cut c has the step whose half is key base + c + 1, so that grades up to 0 round to zero.
    const int base = top - Costs::kTopGrade;
    const auto grades = survey.grades(base);

    // At the lowest rates one more value is a tenth of the budget, so blocks take turns at it.
    const int allowed = plan.amount + block % 8 * plan.costs.of(1) / 8;

    // Costs fall as cuts rise. An answer is slow to come but cheap, so it asks three at a time.
    int over = -1, over_cost = INT_MAX, within_cost = 0;
    for (int stride = 16; stride > 0; stride /= 4) {
      const int first = grades.cost(plan.costs, over + stride);
      const int second = grades.cost(plan.costs, over + 2 * stride);
      const int third = grades.cost(plan.costs, over + 3 * stride);
      const auto narrow = [&](int cost) {
        const int too_much = -static_cast<int>(cost > allowed);  // A mask, as branches would miss.
        over += stride & too_much;
        over_cost = std::min(over_cost, cost | (INT_MAX & ~too_much));
        within_cost = std::max(within_cost, cost & ~too_much);
      };
      narrow(first), narrow(second), narrow(third);
    }
    const bool over_is_nearer = over_cost - allowed < allowed - within_cost;
    const int cut = over_is_nearer ? over : over + 1;
    const int cost = over_is_nearer ? over_cost : within_cost;

    // Values that are all alike would round to nothing together, or to twice their size.
    constexpr int kCutAtTop = Costs::kTopGrade - kOctave - 1;
    if (cut > kCutAtTop && (cost == 0 || cost == grades.cost(plan.costs, kCutAtTop))) {
      return {scale_at(top)};
    }
    return {scale_at(base + cut + kOctave + 1)};
  }
};

}  // namespace farsync::rules
