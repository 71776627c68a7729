#include "cli/demo/transformer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cli/demo/flush_denormals.h"
#include "cli/demo/layers.h"
#include "core/random.h"

namespace farsync::demo {
namespace {

// The two tables, then four matrices for each block, then the head.
constexpr int kTokens = 0, kPositions = 1, kFirstBlock = 2, kTensorsPerBlock = 4;

std::vector<NamedTensor> list_tensors(const Architecture& shape, int vocabulary) {
  std::vector<NamedTensor> tensors;
  std::size_t offset = 0;
  const auto add = [&](std::string name, int rows, int columns) {
    tensors.push_back({std::move(name), rows, columns, offset});
    offset += tensors.back().size();
  };
  add("tokens.weight", vocabulary, shape.width);
  add("positions.weight", shape.context, shape.width);
  for (int i = 0; i < shape.blocks; ++i) {
    const std::string block = "blocks." + std::to_string(i);
    add(block + ".attention.in.weight", 3 * shape.width, shape.width);
    add(block + ".attention.out.weight", shape.width, shape.width);
    add(block + ".feed_forward.in.weight", shape.hidden, shape.width);
    add(block + ".feed_forward.out.weight", shape.width, shape.hidden);
  }
  add("head.weight", vocabulary, shape.width);
  return tensors;
}

}  // namespace

template <class Scalar>
struct Transformer<Scalar>::Layers {
  struct Block {
    Attention<Scalar> attention;
    FeedForward<Scalar> feed_forward;
  };

  Layers(const std::vector<NamedTensor>& tensors, const Architecture& shape, int batch_tokens)
      : weights(tensors.back().offset + tensors.back().size()),
        gradients_and_loss(Eigen::VectorX<Scalar>::Zero(weights.size() + 1)),
        tokens(bind(tensors[kTokens])),
        positions(bind(tensors[kPositions])),
        head(bind(tensors.back()), batch_tokens),
        stream(shape.width, batch_tokens),
        d_stream(shape.width, batch_tokens),
        predictions(tensors.back().rows, batch_tokens) {
    for (int i = 0; i < shape.blocks; ++i) {
      const NamedTensor* own = &tensors[kFirstBlock + i * kTensorsPerBlock];
      blocks.push_back({{bind(own[0]), bind(own[1]), shape, batch_tokens},
                        {bind(own[2]), bind(own[3]), batch_tokens}});
    }
  }

  Parameter<Scalar> bind(const NamedTensor& tensor) {
    return {{weights.data() + tensor.offset, tensor.columns, tensor.rows},
            {gradients_and_loss.data() + tensor.offset, tensor.columns, tensor.rows}};
  }

  Eigen::VectorX<Scalar> weights, gradients_and_loss;
  Parameter<Scalar> tokens, positions;
  std::vector<Block> blocks;
  NormedLinear<Scalar> head;
  Matrix<Scalar> stream, d_stream, predictions;
};

template <class Scalar>
Transformer<Scalar>::Transformer(const Architecture& shape, int vocabulary, int sequences,
                                 std::uint64_t seed)
    : tensors_(list_tensors(shape, vocabulary)),
      layers_(std::make_unique<Layers>(tensors_, shape, sequences * shape.context)) {
  Random random(seed);
  for (const NamedTensor& tensor : tensors_) {
    const double deviation = 0.5 / std::sqrt(tensor.columns);
    for (Scalar& weight : weights().subspan(tensor.offset, tensor.size())) {
      weight = static_cast<Scalar>(deviation * random.gaussian());
    }
  }
}

template <class Scalar>
Transformer<Scalar>::~Transformer() = default;

template <class Scalar>
std::span<Scalar> Transformer<Scalar>::weights() {
  return std::span(layers_->weights.data(), layers_->weights.size());
}

template <class Scalar>
std::span<Scalar> Transformer<Scalar>::gradients_and_loss() {
  return std::span(layers_->gradients_and_loss.data(), layers_->gradients_and_loss.size());
}

template <class Scalar>
std::span<const Scalar> Transformer<Scalar>::prediction(int position) const {
  return std::span(layers_->predictions.col(position).data(), layers_->predictions.rows());
}

template <class Scalar>
Scalar Transformer<Scalar>::forward(const Batch& batch) {
  const FlushDenormals flush;
  Layers& net = *layers_;
  const Eigen::Index count = net.stream.cols(), context = net.positions.value.cols();
  for (Eigen::Index t = 0; t < count; ++t) {
    net.stream.col(t) =
        net.tokens.value.col(batch.inputs[t]) + net.positions.value.col(t % context);
  }
  for (auto& block : net.blocks) {
    block.attention.forward(net.stream);
    block.feed_forward.forward(net.stream);
  }
  net.head.forward(net.stream, net.predictions);
  softmax_columns(net.predictions);

  constexpr Scalar kLeast = std::numeric_limits<Scalar>::min();  // Keeps the loss finite.
  double loss = 0;
  for (Eigen::Index t = 0; t < count; ++t) {
    loss -= std::log(std::max(net.predictions(batch.targets[t], t), kLeast));
  }
  return static_cast<Scalar>(loss / count);
}

template <class Scalar>
void Transformer<Scalar>::compute_gradients(const Batch& batch) {
  gradients_and_loss().back() = forward(batch);

  const FlushDenormals flush;
  Layers& net = *layers_;
  const Eigen::Index count = net.stream.cols(), context = net.positions.value.cols();
  Matrix<Scalar>& d_logits = net.predictions;
  for (Eigen::Index t = 0; t < count; ++t) d_logits(batch.targets[t], t) -= 1;
  d_logits *= Scalar{1} / count;

  net.d_stream.setZero();
  net.head.backward(d_logits, net.d_stream);
  for (auto block = net.blocks.rbegin(); block != net.blocks.rend(); ++block) {
    block->feed_forward.backward(net.d_stream);
    block->attention.backward(net.d_stream);
  }
  net.tokens.gradient.setZero();
  net.positions.gradient.setZero();
  for (Eigen::Index t = 0; t < count; ++t) {
    net.tokens.gradient.col(batch.inputs[t]) += net.d_stream.col(t);
    net.positions.gradient.col(t % context) += net.d_stream.col(t);
  }
}

template class Transformer<float>;
template class Transformer<double>;

}  // namespace farsync::demo
