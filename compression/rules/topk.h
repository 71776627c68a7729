// `topk` keeps the largest `density` of each block's values, the earlier of two equal ones first,
// and rounds them to thirds of the largest. What it keeps is mostly ±2 and ±3: two bits.
#pragma once

#include "compression/rules/rule.h"

namespace farsync::rules {

struct TopK {
  static constexpr int kParts = 1024;

  // The amount is how many values a block keeps on average, in so many parts of one.
  static Plan plan(const Rate& rate) {
    return {static_cast<int>(rate.density * kBlockValues * kParts)};
  }

  template <class Survey>
  FARSYNC_RULE static Cut cut(const Plan& plan, const Survey& survey, std::uint32_t largest,
                              int block) {
    const int wanted = (block % kParts * plan.amount % kParts + plan.amount) / kParts;
    const int step = key_of(arithmetic::bits_of(arithmetic::float_of(largest) * (1.0F / 3)));

    // Whatever is below half a step rounds to zero, kept or not.
    std::uint32_t low = magnitude_at(step - kOctave), high = largest;
    if (survey.count_above(low) <= wanted) return {scale_at(step), low};
    while (high - low > 1) {
      const std::uint32_t middle = low + (high - low) / 2;
      const int count = survey.count_above(middle);
      if (count == wanted) return {scale_at(step), middle};
      low = count > wanted ? middle : low;
      high = count > wanted ? high : middle;
    }

    const int wanted_ties = wanted - survey.count_above(high);
    int ties = 0;
    for (int stride = kBlockValues / 2; stride > 0; stride /= 2) {
      if (survey.count_equal(high, ties + stride) <= wanted_ties) ties += stride;
    }
    return {scale_at(step), high, ties};
  }
};

}  // namespace farsync::rules
