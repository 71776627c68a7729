#include "cli/demo/learner.h"

#include <algorithm>
#include <cmath>

#include "cli/demo/text.h"
#include "core/random.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

namespace farsync::demo {
namespace {

constexpr Recipe kSmall{.architecture = {.context = 16, .width = 32, .hidden = 64}};

std::string repeated(std::string_view line, std::size_t size) {
  std::string text;
  while (text.size() < size) text += line;
  return text.substr(0, size);
}

std::string noise(int choices, std::size_t size) {
  Random random(1);
  std::string text(size, '\0');
  for (char& byte : text) byte = static_cast<char>(random.below(choices));
  return text;
}

void train(Learner& learner, int steps, std::uint64_t data_seed = 1) {
  for (int step = 1; step <= steps; ++step) {
    learner.compute_gradients(data_seed, step);
    learner.update(step, steps);
  }
}

TEST_CASE("training learns a text that takes context to predict, and can then write it") {
  const std::string text = repeated("the quick brown fox jumps over the lazy dog\n", 20'000);
  Learner learner(text, kSmall, 1);
  CHECK(learner.held_out_loss() > 3);
  train(learner, 500);
  CHECK(learner.held_out_loss() < 0.15);  // Knowing only the byte before gives 0.6.
  CHECK_CONTAINS(text, learner.sample(1));
}

TEST_CASE("noise can be learnt by heart, but the held-out loss is not fooled") {
  Learner learner(noise(16, 400), kSmall, 1);
  train(learner, 500);
  CHECK(learner.model().gradients_and_loss().back() < std::log(16) / 2);
  CHECK(learner.held_out_loss() > std::log(16));
}

TEST_CASE("the same seeds give the same bits, wherever the memory lies") {
  const std::string text = noise(61, 5'000);
  std::vector<std::vector<char>> padding;
  const auto weights = [&](std::uint64_t weight_seed, std::uint64_t data_seed) {
    padding.emplace_back(2'000 + 16 * padding.size());
    Learner learner(text, Recipe{}, weight_seed);
    train(learner, 3, data_seed);
    return std::vector(learner.model().weights().begin(), learner.model().weights().end());
  };
  const std::vector first = weights(1, 1);
  for (int i = 0; i < 4; ++i) CHECK(weights(1, 1) == first);
  CHECK(weights(2, 1) != first);
  CHECK(weights(1, 2) != first);
}

TEST_CASE("a batch depends on the seed and the step, and not on the steps before") {
  Learner learner(noise(61, 5'000), kSmall, 1);
  const auto loss = [&](std::uint64_t data_seed, int step) {
    learner.compute_gradients(data_seed, step);
    return learner.model().gradients_and_loss().back();
  };
  const float first = loss(7, 100);
  CHECK(loss(7, 101) != first);
  CHECK(loss(8, 99) != first);
  CHECK(loss(7, 100) == first);
}

TEST_CASE("the optimizer's golden state loads whole, and a flipped bit in it is noticed") {
  constexpr Recipe kTiny{.architecture = {.context = 4, .width = 8, .hidden = 8}};
  const test::Scratch before, golden, after;
  const auto file_in = [](const test::Scratch& place) { return place.path() / "optimizer.bin"; };
  Learner learner(noise(2, 400), kTiny, 1);
  train(learner, 2);
  learner.save(before.path());
  std::string bytes = test::golden("demo-optimizer-v1.bin", test::read_file(file_in(before)));
  std::ofstream(file_in(golden)) << bytes;
  learner.reset();
  learner.load(golden.path());
  learner.save(after.path());
  CHECK(test::read_file(file_in(after)) == bytes);

  bytes[bytes.size() / 2] ^= 1;
  std::ofstream(file_in(golden)) << bytes;
  CHECK_ERROR(learner.load(golden.path()), "optimizer.bin is damaged");
}

TEST_CASE("the shortest text trains, with one distinct byte or with nearly all") {
  for (const int choices : {1, 256}) {
    Learner learner(noise(choices, kMinTextBytes), Recipe{}, 1);
    train(learner, 2);
    CHECK(learner.held_out_loss() == doctest::Approx(std::log(choices)).epsilon(0.05));
    CHECK(learner.sample(1).size() == Recipe{}.sample_bytes);
  }
}

}  // namespace
}  // namespace farsync::demo
