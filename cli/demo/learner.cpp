#include "cli/demo/learner.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/random.h"

namespace farsync::demo {
namespace {

Token choose(std::span<const float> probabilities, double temperature, Random& random) {
  std::vector<double> cumulative;
  double total = 0;
  for (const float probability : probabilities) {
    cumulative.push_back(total += std::pow(probability, 1 / temperature));
  }
  return std::upper_bound(cumulative.begin(), cumulative.end() - 1, random.uniform() * total) -
         cumulative.begin();
}

}  // namespace

Learner::Learner(std::string_view text, const Recipe& recipe, std::uint64_t weight_seed)
    : recipe_(recipe),
      corpus_(text, recipe.sequences, recipe.architecture.context),
      model_(recipe.architecture, corpus_.alphabet().size(), recipe.sequences, weight_seed),
      optimizer_(model_.weights().size(), recipe.adamw),
      batch_(recipe.sequences, recipe.architecture.context) {}

void Learner::compute_gradients(std::uint64_t data_seed, std::int64_t step) {
  corpus_.draw(Random(scramble(scramble(data_seed) + step)), batch_);
  model_.compute_gradients(batch_);
}

void Learner::update(std::int64_t step, std::int64_t total_steps) {
  optimizer_.update(model_.weights(), model_.gradients(), step,
                    learning_rate_at(recipe_.learning_rate, step, total_steps));
}

double Learner::held_out_loss() {
  double sum = 0;
  for (std::size_t piece = 0; piece < corpus_.held_out_pieces(); ++piece) {
    corpus_.held_out(piece, batch_);
    sum += model_.forward(batch_);
  }
  return sum / static_cast<double>(corpus_.held_out_pieces());
}

std::string Learner::sample(std::uint64_t seed) {
  // A copy for a single sequence, since each byte takes a whole forward pass.
  const int context = recipe_.architecture.context;
  Transformer<float> writer(recipe_.architecture, corpus_.alphabet().size(), 1, 0);
  std::ranges::copy(model_.weights(), writer.weights().begin());
  Batch window(1, context);

  Random random(seed);
  std::vector<Token> tokens{corpus_.first_token()};
  while (std::ssize(tokens) < recipe_.sample_bytes) {
    const int known = std::min<int>(tokens.size(), context);
    std::copy(tokens.end() - known, tokens.end(), window.inputs.begin());
    writer.forward(window);
    tokens.push_back(choose(writer.prediction(known - 1), recipe_.sample_temperature, random));
  }
  std::string text;
  for (const Token token : tokens) text += corpus_.alphabet()[token];
  return text;
}

}  // namespace farsync::demo
