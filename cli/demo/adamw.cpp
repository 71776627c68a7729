#include "cli/demo/adamw.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "cli/demo/flush_denormals.h"

namespace farsync::demo {

double learning_rate_at(const LearningRate& rate, std::int64_t step, std::int64_t total_steps) {
  const double progress = static_cast<double>(step) / static_cast<double>(total_steps);
  if (progress <= rate.warm_up) return rate.peak * progress / rate.warm_up;
  const double angle = std::numbers::pi * (progress - rate.warm_up) / (1 - rate.warm_up);
  return std::lerp(rate.last, rate.peak, (1 + std::cos(angle)) / 2);
}

void AdamW::update(std::span<float> weights, std::span<const float> gradients, std::int64_t step,
                   double learning_rate) {
  const FlushDenormals flush;
  const auto [beta1, beta2, epsilon, weight_decay, max_norm] = settings_;
  const float norm =
      std::sqrt(std::transform_reduce(gradients.begin(), gradients.end(), gradients.begin(), 0.0));
  const float clip = norm > max_norm ? max_norm / norm : 1;
  const float shrink = 1 - learning_rate * weight_decay;
  const float step_size = learning_rate / (1 - std::pow(beta1, step));
  const float unbias_second = 1 / (1 - std::pow(beta2, step));

  const std::span first = std::span(moments_).first(weights.size());
  const std::span second = std::span(moments_).last(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float gradient = clip * gradients[i];
    first[i] = beta1 * first[i] + (1 - beta1) * gradient;
    second[i] = beta2 * second[i] + (1 - beta2) * gradient * gradient;
    weights[i] = shrink * weights[i] -
                 step_size * first[i] / (std::sqrt(unbias_second * second[i]) + epsilon);
  }
}

}  // namespace farsync::demo
