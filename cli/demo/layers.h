// The transformer's layers, each with its backward pass. An activation has one column a token, and
// `d_x` is the gradient of the loss with respect to `x`.
//
// A layer keeps what its backward pass needs, in memory that it allocates once. Eigen splits a loop
// into vector and scalar parts by its address, and the two round differently, so all of that memory
// is Eigen's own, which is aligned alike in every run.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <limits>
#include <vector>

#include "cli/demo/recipe.h"

namespace farsync::demo {

template <class Scalar>
using Matrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic>;

// A matrix within the model's flat buffers. It has a column for each output or table entry, so
// that its memory is that of PyTorch's Linear or Embedding.
template <class Scalar>
struct Parameter {
  Eigen::Map<Matrix<Scalar>> value, gradient;
};

template <class Scalar>
void softmax_columns(Matrix<Scalar>& x) {
  for (auto column : x.colwise()) column.array() -= column.maxCoeff();
  x = x.array().exp();
  for (auto column : x.colwise()) column *= 1 / column.sum();
}

template <class Scalar>
class Linear {
 public:
  explicit Linear(const Parameter<Scalar>& weight) : weight_(weight) {}

  void forward(const Matrix<Scalar>& x, Matrix<Scalar>& y) const {
    y.noalias() = weight_.value.transpose() * x;
  }

  void forward_onto(const Matrix<Scalar>& x, Matrix<Scalar>& y) const {
    y.noalias() += weight_.value.transpose() * x;
  }

  // `d_x` may be `x`.
  void backward(const Matrix<Scalar>& x, const Matrix<Scalar>& d_y, Matrix<Scalar>& d_x) {
    weight_.gradient.noalias() = x * d_y.transpose();
    d_x.noalias() = weight_.value * d_y;
  }

 private:
  Parameter<Scalar> weight_;
};

// The way out of the residual stream: RMS normalisation, then a matrix. The norm has no gain, since
// the matrix can learn one.
template <class Scalar>
class NormedLinear {
 public:
  NormedLinear(const Parameter<Scalar>& weight, int tokens)
      : linear_(weight),
        normed_(weight.value.rows(), tokens),
        d_normed_(weight.value.rows(), tokens),
        scales_(tokens) {}

  void forward(const Matrix<Scalar>& x, Matrix<Scalar>& y) {
    for (Eigen::Index t = 0; t < x.cols(); ++t) {
      scales_[t] = 1 / std::sqrt(x.col(t).squaredNorm() / x.rows() + kEpsilon);
      normed_.col(t) = scales_[t] * x.col(t);
    }
    linear_.forward(normed_, y);
  }

  // Adds to `d_x`.
  void backward(const Matrix<Scalar>& d_y, Matrix<Scalar>& d_x) {
    linear_.backward(normed_, d_y, d_normed_);
    for (Eigen::Index t = 0; t < d_x.cols(); ++t) {
      const Scalar along = normed_.col(t).dot(d_normed_.col(t)) / d_x.rows();
      d_x.col(t) += scales_[t] * (d_normed_.col(t) - along * normed_.col(t));
    }
  }

 private:
  static constexpr Scalar kEpsilon = 1e-5;

  Linear<Scalar> linear_;
  Matrix<Scalar> normed_, d_normed_;
  Eigen::VectorX<Scalar> scales_;
};

// Causal self-attention. It adds its output to the residual stream.
template <class Scalar>
class Attention {
 public:
  Attention(const Parameter<Scalar>& in, const Parameter<Scalar>& out, const Architecture& shape,
            int tokens)
      : in_(in, tokens),
        out_(out),
        heads_(shape.heads),
        head_width_(shape.width / shape.heads),
        context_(shape.context),
        scale_(1 / std::sqrt(Scalar(head_width_))),
        qkv_(3 * shape.width, tokens),
        d_qkv_(3 * shape.width, tokens),
        mixed_(shape.width, tokens),
        d_mixed_(shape.width, tokens),
        d_scores_(context_, context_),
        attention_(tokens / context_ * heads_, Matrix<Scalar>::Zero(context_, context_)) {}

  void forward(Matrix<Scalar>& stream) {
    in_.forward(stream, qkv_);
    for (int i = 0; i < std::ssize(attention_); ++i) {
      Matrix<Scalar>& attention = attention_[i];
      attention.noalias() = scale_ * head(qkv_, i, kKeys).transpose() * head(qkv_, i, kQueries);
      attention.template triangularView<Eigen::StrictlyLower>().setConstant(
          -std::numeric_limits<Scalar>::infinity());
      softmax_columns(attention);
      head(mixed_, i).noalias() = head(qkv_, i, kValues) * attention;
    }
    out_.forward_onto(mixed_, stream);
  }

  void backward(Matrix<Scalar>& d_stream) {
    out_.backward(mixed_, d_stream, d_mixed_);
    for (int i = 0; i < std::ssize(attention_); ++i) {
      const Matrix<Scalar>& attention = attention_[i];
      head(d_qkv_, i, kValues).noalias() = head(d_mixed_, i) * attention.transpose();
      d_scores_.noalias() = head(qkv_, i, kValues).transpose() * head(d_mixed_, i);
      for (int query = 0; query < context_; ++query) {
        auto d_score = d_scores_.col(query).array();
        const auto share = attention.col(query).array();
        d_score = scale_ * share * (d_score - (share * d_score).sum());
      }
      head(d_qkv_, i, kQueries).noalias() = head(qkv_, i, kKeys) * d_scores_;
      head(d_qkv_, i, kKeys).noalias() = head(qkv_, i, kQueries) * d_scores_.transpose();
    }
    in_.backward(d_qkv_, d_stream);
  }

 private:
  static constexpr int kQueries = 0, kKeys = 1, kValues = 2;

  // One head of one sequence; `i` runs through the heads of each sequence in turn.
  auto head(Matrix<Scalar>& x, int i, int part = 0) const {
    return x.block((part * heads_ + i % heads_) * head_width_, i / heads_ * context_, head_width_,
                   context_);
  }

  NormedLinear<Scalar> in_;
  Linear<Scalar> out_;
  int heads_, head_width_, context_;
  Scalar scale_;
  Matrix<Scalar> qkv_, d_qkv_, mixed_, d_mixed_, d_scores_;
  std::vector<Matrix<Scalar>> attention_;  // A row for each key, and a column for each query.
};

// Two matrices around a squared ReLU (So et al., "Primer"), which needs no exponential. It adds its
// output to the residual stream.
template <class Scalar>
class FeedForward {
 public:
  FeedForward(const Parameter<Scalar>& in, const Parameter<Scalar>& out, int tokens)
      : in_(in, tokens),
        out_(out),
        hidden_(in.value.cols(), tokens),
        active_(in.value.cols(), tokens) {}

  void forward(Matrix<Scalar>& stream) {
    in_.forward(stream, hidden_);
    active_ = hidden_.array().max(Scalar{0}).square();
    out_.forward_onto(active_, stream);
  }

  void backward(Matrix<Scalar>& d_stream) {
    Matrix<Scalar>& d_hidden = active_;  // Reusing it keeps the pass within the cache.
    out_.backward(active_, d_stream, d_hidden);
    d_hidden.array() *= 2 * hidden_.array().max(Scalar{0});
    in_.backward(d_hidden, d_stream);
  }

 private:
  NormedLinear<Scalar> in_;
  Linear<Scalar> out_;
  Matrix<Scalar> hidden_, active_;
};

}  // namespace farsync::demo
