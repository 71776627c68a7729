// One rank's text, model and optimizer: everything about training that does not involve other
// ranks. Steps count from 1.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "cli/demo/adamw.h"
#include "cli/demo/batch.h"
#include "cli/demo/corpus.h"
#include "cli/demo/recipe.h"
#include "cli/demo/transformer.h"

namespace farsync::demo {

class Learner {
 public:
  Learner(std::string_view text, const Recipe& recipe, std::uint64_t weight_seed);

  Transformer<float>& model() { return model_; }

  // The batch depends on these two numbers alone, so that a step can be repeated.
  void compute_gradients(std::uint64_t data_seed, std::int64_t batch);

  // Applies the model's gradients, which the caller may have averaged with other ranks'.
  void update(std::int64_t step, std::int64_t total_steps);

  // The optimizer's state, which every rank of a region has alike.
  void save(const std::filesystem::path& directory);
  void load(const std::filesystem::path& directory);
  void reset();

  // In nats per byte.
  double held_out_loss();

  // The first byte of the text, and the model's way of going on from it.
  std::string sample(std::uint64_t seed);

 private:
  Recipe recipe_;
  Corpus corpus_;
  Transformer<float> model_;
  AdamW optimizer_;
  std::int64_t updates_ = 0;  // Since the optimizer was blank.
  Batch batch_;
};

}  // namespace farsync::demo
