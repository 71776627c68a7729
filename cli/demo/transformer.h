// The demo's language model: a decoder-only transformer with learned positions and no biases.
//
// Its weights lie in one flat buffer and its gradients in another, so that a step needs a single
// all-reduce. A pass allocates nothing, and the same inputs give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/demo/batch.h"
#include "cli/demo/recipe.h"

namespace farsync::demo {

// A row-major matrix within the flat buffers.
struct NamedTensor {
  std::string name;
  int rows, columns;
  std::size_t offset;

  std::size_t size() const { return static_cast<std::size_t>(rows) * columns; }
};

// Training uses float. Finite differences, which check the backward pass, need double.
template <class Scalar>
class Transformer {
 public:
  // For batches of `sequences` sequences. The first weights are drawn from `seed`.
  Transformer(const Architecture& shape, int vocabulary, int sequences, std::uint64_t seed);
  ~Transformer();

  const std::vector<NamedTensor>& tensors() const { return tensors_; }
  std::span<Scalar> weights();
  std::span<Scalar> gradients() { return gradients_and_loss().first(weights().size()); }

  // The gradients and then their loss, so that one all-reduce averages both.
  std::span<Scalar> gradients_and_loss();

  // The mean cross-entropy of the targets, in nats.
  Scalar forward(const Batch& batch);

  // After `forward`: the probability of each token to follow that position of the batch.
  std::span<const Scalar> prediction(int position) const;

  // Runs both passes, and overwrites `gradients_and_loss`.
  void compute_gradients(const Batch& batch);

 private:
  struct Layers;  // Keeps Eigen out of this header.

  std::vector<NamedTensor> tensors_;
  std::unique_ptr<Layers> layers_;
};

extern template class Transformer<float>;
extern template class Transformer<double>;

}  // namespace farsync::demo
