// The demo's inner optimizer: AdamW (Loshchilov and Hutter), with gradient clipping.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/demo/recipe.h"

namespace farsync::demo {

// Steps count from 1.
double learning_rate_at(const LearningRate& rate, std::int64_t step, std::int64_t total_steps);

class AdamW {
 public:
  AdamW(std::size_t parameters, const AdamWSettings& settings)
      : settings_(settings), moments_(2 * parameters) {}

  void update(std::span<float> weights, std::span<const float> gradients, std::int64_t step,
              double learning_rate);

  std::span<float> moments() { return moments_; }

 private:
  AdamWSettings settings_;
  std::vector<float> moments_;  // Its whole state: every first moment, then every second.
};

}  // namespace farsync::demo
