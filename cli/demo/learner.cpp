#include "cli/demo/learner.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "store/disk.h"

namespace farsync::demo {
namespace {

constexpr char kStateName[] = "optimizer.bin";
constexpr std::int64_t kStateVersion = 1;

// Before the moments, in that file.
struct Head {
  std::int64_t version = kStateVersion, updates = 0;
  std::uint64_t checksum = 0;
};

std::uint64_t checksum(std::span<const float> moments, std::int64_t updates) {
  return XXH3_64bits_withSeed(moments.data(), moments.size_bytes(), updates);
}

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

void Learner::compute_gradients(std::uint64_t data_seed, std::int64_t batch) {
  corpus_.draw(Random(scramble(scramble(data_seed) + batch)), batch_);
  model_.compute_gradients(batch_);
}

void Learner::update(std::int64_t step, std::int64_t total_steps) {
  optimizer_.update(model_.weights(), model_.gradients(), ++updates_,
                    learning_rate_at(recipe_.learning_rate, step, total_steps));
}

void Learner::save(const std::filesystem::path& directory) {
  const std::unique_ptr<File> file = open_disk(directory)->create(kStateName);
  const Head head{.updates = updates_, .checksum = checksum(optimizer_.moments(), updates_)};
  file->append(std::as_bytes(std::span(&head, 1)));
  file->append(std::as_bytes(optimizer_.moments()));
  file->sync();
}

void Learner::load(const std::filesystem::path& directory) {
  const std::unique_ptr<File> file = open_disk(directory)->open(kStateName);
  const std::span<float> moments = optimizer_.moments();
  Head head;
  file->read(0, std::as_writable_bytes(std::span(&head, 1)));
  if (head.version != kStateVersion || file->size() != sizeof head + moments.size_bytes()) {
    fail("{} is not the state of this model's optimizer", file->name());
  }
  file->read(sizeof head, std::as_writable_bytes(moments));
  if (head.checksum != checksum(moments, head.updates)) fail("{} is damaged", file->name());
  updates_ = head.updates;
}

void Learner::reset() {
  updates_ = 0;
  std::ranges::fill(optimizer_.moments(), 0);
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
