#include "cli/demo/adamw.h"

#include <cmath>
#include <vector>

#include "core/random.h"
#include "tests/support/checks.h"

namespace farsync::demo {
namespace {

TEST_CASE("AdamW follows the paper's formula, on gradients clipped to the largest norm") {
  constexpr AdamWSettings kSettings{0.75F, 0.875F, 0.001F, 0.25F, 2};
  constexpr int kCount = 37;
  constexpr double kRate = 0.05;
  AdamW optimizer(kCount, kSettings);
  std::vector<float> weights(kCount, 1), gradients(kCount);
  std::vector<double> w(kCount, 1), m(kCount), v(kCount);
  Random random(1);
  int step = 0;
  for (const double deviation : {0.0, 0.1, 50.0, 0.001, 1.0, 0.0}) {  // 50 and 1 are clipped.
    double norm = 0;
    for (float& gradient : gradients) {
      gradient = deviation * random.gaussian();
      norm = std::hypot(norm, gradient);
    }
    optimizer.update(weights, gradients, ++step, kRate);
    for (int i = 0; i < kCount; ++i) {
      const double g = norm > 2 ? gradients[i] * 2 / norm : gradients[i];
      m[i] = 0.75 * m[i] + 0.25 * g;
      v[i] = 0.875 * v[i] + 0.125 * g * g;
      const double m_hat = m[i] / (1 - std::pow(0.75, step));
      const double v_hat = v[i] / (1 - std::pow(0.875, step));
      w[i] -= kRate * (m_hat / (std::sqrt(v_hat) + 0.001) + 0.25 * w[i]);
      CHECK(weights[i] == doctest::Approx(w[i]).epsilon(1e-6));
    }
  }
}

TEST_CASE("the learning rate rises along a line and falls along a cosine") {
  constexpr LearningRate kRate{.peak = 5, .last = 1, .warm_up = 0.1};
  const struct {
    int step, total_steps;
    double rate;
  } cases[] = {{1, 100, 0.5}, {10, 100, 5}, {40, 100, 4}, {55, 100, 3}, {100, 100, 1}, {1, 1, 1}};
  for (const auto& row : cases) {
    CHECK(learning_rate_at(kRate, row.step, row.total_steps) == doctest::Approx(row.rate));
  }
}

}  // namespace
}  // namespace farsync::demo
