// The list of rules: the codecs that choose each block's step and values for themselves.
#pragma once

#include "compression/rules/entropy.h"
#include "compression/rules/topk.h"

#define FARSYNC_RULES(EACH) EACH(entropy, Entropy) EACH(topk, TopK)

namespace farsync::rules {

// A block with no larger magnitude counts as zeros, so that every step is a normal number.
inline constexpr std::uint32_t kTiny = arithmetic::bits_of(0x1p-118F);

// Empty for a codec that has no rule.
inline Plan plan_for(Codec codec, const Rate& rate) {
#define FARSYNC_PLAN(name, Rule) \
  if (codec == Codec::name) return Rule::plan(rate);
  FARSYNC_RULES(FARSYNC_PLAN)
#undef FARSYNC_PLAN
  return {};
}

template <class Survey>
FARSYNC_RULE Cut cut_for(Codec codec, const Plan& plan, const Survey& survey, std::uint32_t largest,
                         std::int64_t block) {
  if (largest >= arithmetic::kInfinity) return {arithmetic::kNonFiniteScale};
  if (largest <= kTiny) return {};
#define FARSYNC_CUT(name, Rule) \
  if (codec == Codec::name) return Rule::cut(plan, survey, largest, static_cast<int>(block));
  FARSYNC_RULES(FARSYNC_CUT)
#undef FARSYNC_CUT
  return {};
}

}  // namespace farsync::rules
