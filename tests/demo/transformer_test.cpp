#include "cli/demo/transformer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/random.h"
#include "tests/support/checks.h"

namespace farsync::demo {
namespace {

// No two sizes are equal, so that a transposed matrix cannot pass for the right one.
constexpr Architecture kTiny{.context = 5, .width = 12, .heads = 3, .hidden = 14, .blocks = 2};
constexpr int kVocabulary = 7, kSequences = 2;

Batch random_batch(const Architecture& shape, std::uint64_t seed) {
  Batch batch(kSequences, shape.context);
  Random random(seed);
  for (Token& token : batch.inputs) token = random.below(kVocabulary);
  for (Token& token : batch.targets) token = random.below(kVocabulary);
  return batch;
}

template <class Scalar>
std::vector<double> copy(std::span<Scalar> values) {
  return {values.begin(), values.end()};
}

// The largest error within a tensor, as a share of its largest value.
double relative_error(const NamedTensor& tensor, const std::vector<double>& seen,
                      const std::vector<double>& right) {
  double error = 0, largest = 0;
  for (std::size_t i = tensor.offset; i < tensor.offset + tensor.size(); ++i) {
    if (!std::isfinite(seen[i])) return INFINITY;
    error = std::max(error, std::abs(seen[i] - right[i]));
    largest = std::max(largest, std::abs(right[i]));
  }
  return error / largest;
}

TEST_CASE("the gradient of every weight equals its finite difference") {
  Transformer<double> model(kTiny, kVocabulary, kSequences, 1);
  model.compute_gradients(random_batch(kTiny, 2));  // It must leave no trace in the next.
  const Batch batch = random_batch(kTiny, 3);
  model.compute_gradients(batch);
  CHECK(model.gradients_and_loss().back() == model.forward(batch));

  constexpr double kNudge = 1e-6;
  std::vector<double> differences;
  for (double& weight : model.weights()) {
    const double original = weight;
    weight = original + kNudge;
    const double above = model.forward(batch);
    weight = original - kNudge;
    differences.push_back((above - model.forward(batch)) / (2 * kNudge));
    weight = original;
  }
  for (const NamedTensor& tensor : model.tensors()) {
    CAPTURE(tensor.name);
    CHECK(relative_error(tensor, copy(model.gradients()), differences) < 1e-7);
  }
}

TEST_CASE("gradients in float equal those in double, to rounding") {
  for (const Architecture& shape : {kTiny, Architecture{}}) {
    Transformer<float> rough(shape, kVocabulary, kSequences, 1);
    Transformer<double> exact(shape, kVocabulary, kSequences, 1);
    rough.compute_gradients(random_batch(shape, 2));
    exact.compute_gradients(random_batch(shape, 2));
    for (const NamedTensor& tensor : exact.tensors()) {
      CAPTURE(tensor.name);
      CHECK(relative_error(tensor, copy(rough.gradients()), copy(exact.gradients())) < 1e-5);
    }
  }
}

TEST_CASE("a token changes the predictions from it to the end of its sequence, and no others") {
  Transformer<float> model(kTiny, kVocabulary, kSequences, 1);
  const int count = kSequences * kTiny.context;
  const auto predictions = [&](const Batch& batch) {
    model.forward(batch);
    std::vector<std::vector<double>> all(count);
    for (int position = 0; position < count; ++position) {
      all[position] = copy(model.prediction(position));
    }
    return all;
  };
  const auto before = predictions(random_batch(kTiny, 2));
  for (int changed = 0; changed < count; ++changed) {
    Batch batch = random_batch(kTiny, 2);
    batch.inputs[changed] = (batch.inputs[changed] + 1) % kVocabulary;
    const auto after = predictions(batch);
    for (int position = 0; position < count; ++position) {
      CAPTURE(changed);
      CAPTURE(position);
      const bool sees = position >= changed && position / kTiny.context == changed / kTiny.context;
      CHECK((after[position] != before[position]) == sees);
    }
  }
}

TEST_CASE("the loss is in nats: a model that knows nothing scores the logarithm of its choices") {
  Transformer<float> model(kTiny, kVocabulary, kSequences, 1);
  std::ranges::fill(model.weights(), 0);
  CHECK(model.forward(random_batch(kTiny, 2)) == doctest::Approx(std::log(kVocabulary)));
}

TEST_CASE("a model that is certain and wrong has a finite loss and finite gradients") {
  Transformer<float> model(kTiny, kVocabulary, kSequences, 1);
  for (float& weight : model.weights()) weight *= 1000;
  model.compute_gradients(random_batch(kTiny, 2));
  CHECK(model.gradients_and_loss().back() > 20);
  CHECK(std::ranges::all_of(model.gradients_and_loss(), [](float x) { return std::isfinite(x); }));
}

TEST_CASE("the tensors have distinct names, and cover the weights once") {
  Transformer<float> model(kTiny, kVocabulary, kSequences, 1);
  std::set<std::string> names;
  std::size_t end = 0;
  for (const NamedTensor& tensor : model.tensors()) {
    CHECK(names.insert(tensor.name).second);
    CHECK(tensor.offset == end);
    end += tensor.size();
  }
  CHECK(end == model.weights().size());
}

}  // namespace
}  // namespace farsync::demo
