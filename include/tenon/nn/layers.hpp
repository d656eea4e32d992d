#pragma once

// The basic layers, and `Sequential`.

#include <tenon/nn/activations.hpp>
#include <tenon/nn/module.hpp>

#include <initializer_list>
#include <vector>

namespace tenon::nn {

struct LinearOptions {
  bool bias = true;
  DType dtype = float32;
  std::optional<Device> device{};
};

/// `linear(x, weight, bias)`, with both drawn uniformly from +-1/sqrt(in_features).
class TENON_API Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Takes these very tensors as its parameters, which ties them to any other module that has them.
  explicit Linear(const Tensor& tied_weight, const Tensor& tied_bias = {});
  Tensor operator()(const Tensor& x) const;

  Tensor weight;  ///< [out_features, in_features].
  Tensor bias;    ///< [out_features], or undefined.
};

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< A row that starts at zero and gets no gradient.
  DType dtype = float32;
  std::optional<Device> device{};
};

/// The rows of a table at integer indices: [...] gives [..., embedding_dim]. The table is drawn from N(0, 1).
class TENON_API Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});
  /// Takes this very tensor as its parameter, which ties it to any other module that has it.
  explicit Embedding(const Tensor& tied_weight, std::optional<std::int64_t> padding_idx = {});
  Tensor operator()(const Tensor& indices) const;

  Tensor weight;  ///< [num_embeddings, embedding_dim].

 private:
  std::optional<std::int64_t> padding_idx_;
};

/// `dropout` while training, and the identity after `eval()`.
class TENON_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// Joins the axes from `first` to `last`.
class TENON_API Flatten : public Module {
 public:
  explicit Flatten(std::int64_t first = 1, std::int64_t last = -1);
  Tensor operator()(const Tensor& x) const { return x.flatten(first_, last_); }

 private:
  std::int64_t first_;
  std::int64_t last_;
};

/// Applies modules in turn. They are its children, named `0`, `1` and so on.
class TENON_API Sequential : public Module {
 public:
  using Layer = AnyModule;

  Sequential(std::initializer_list<Layer> layers = {});

  void push_back(const Layer& layer);
  std::size_t size() const noexcept { return layers_->size(); }
  Tensor operator()(const Tensor& x) const;

 private:
  std::shared_ptr<std::vector<Layer>> layers_;
};

}  // namespace tenon::nn
