// What the model learns from in one step.
#pragma once

#include <cstdint>
#include <vector>

namespace farsync::demo {

// A byte's index among the distinct bytes of the text.
using Token = std::uint8_t;

// Sequences of one length, laid end to end. Each target is the token that follows its input.
struct Batch {
  Batch(int sequences, int context) : inputs(sequences * context), targets(inputs.size()) {}

  std::vector<Token> inputs, targets;
};

}  // namespace farsync::demo
