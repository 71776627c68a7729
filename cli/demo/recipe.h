// Every hyperparameter of the demo's model and its training.
#pragma once

namespace farsync::demo {

// About 110,000 parameters on English text.
struct Architecture {
  int context = 48;  // Bytes in a sequence.
  int width = 64;
  int heads = 4;  // Must divide `width`.
  int hidden = 256;
  int blocks = 2;
};

struct AdamWSettings {
  float beta1 = 0.9F;
  float beta2 = 0.99F;
  float epsilon = 1e-8F;
  float weight_decay = 0.1F;
  float max_norm = 1;  // A longer gradient is scaled down to this.
};

// A linear warm-up, then half a cosine that ends with the run.
struct LearningRate {
  double peak = 3e-3;
  double last = 3e-4;
  double warm_up = 0.03;  // As a share of the run.
};

struct Recipe {
  Architecture architecture;
  AdamWSettings adamw;
  LearningRate learning_rate;
  int sequences = 8;  // In one rank's batch.
  int sample_bytes = 300;
  double sample_temperature = 0.6;
};

}  // namespace farsync::demo
