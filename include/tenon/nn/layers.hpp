#pragma once

// The basic layers, and `Sequential`.

#include <tenon/nn/activations.hpp>
#include <tenon/ops/layers.hpp>

#include <deque>
#include <initializer_list>

namespace tenon::nn {

struct LinearOptions {
  bool bias = true;
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `linear(x, weight, bias)`, with both drawn uniformly from +-1/sqrt(in_features).
class TENON_API Linear : public UnaryModule {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Takes these very tensors as its parameters, which ties them to any other module that has them.
  explicit Linear(const Tensor& tied_weight, const Tensor& tied_bias = {});
  Tensor forward(const Tensor& x) const override;

  Tensor weight;  ///< [out_features, in_features].
  Tensor bias;    ///< [out_features], or undefined.
};

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< A row that starts at zero and gets no gradient.
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// The rows of a table at integer indices: [...] gives [..., embedding_dim]. The table is drawn from N(0, 1).
class TENON_API Embedding : public UnaryModule {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});
  /// Takes this very tensor as its parameter, which ties it to any other module that has it.
  explicit Embedding(const Tensor& tied_weight, std::optional<std::int64_t> padding_idx = {});
  Tensor forward(const Tensor& indices) const override;

  Tensor weight;  ///< [num_embeddings, embedding_dim].

 private:
  std::optional<std::int64_t> padding_idx_;
};

struct EmbeddingBagOptions {
  BagMode mode = BagMode::Mean;
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx{};
  DType dtype = get_default_dtype();
  std::optional<Device> device{};
};

/// `embedding_bag` of a table that is drawn as that of `Embedding`.
class TENON_API EmbeddingBag : public Module {
 public:
  EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options = {});

  Tensor forward(const Tensor& indices, const Tensor& offsets = {}, const Tensor& per_sample_weights = {}) const;
  Tensor operator()(const Tensor& indices, const Tensor& offsets = {}, const Tensor& per_sample_weights = {}) const;

  Tensor weight;  ///< [num_embeddings, embedding_dim].

 private:
  EmbeddingBagOptions options_;
};

/// `dropout` while training, and the identity after `eval()`.
class TENON_API Dropout : public UnaryModule {
 public:
  explicit Dropout(double p = 0.5) : Dropout(0, p) {}

  Tensor forward(const Tensor& x) const override;

 protected:
  Dropout(int spatial_axes, double p);

 private:
  int spatial_axes_;
  double p_;
};

struct TENON_API Dropout1d : Dropout {
  explicit Dropout1d(double p = 0.5) : Dropout(1, p) {}
};

struct TENON_API Dropout2d : Dropout {
  explicit Dropout2d(double p = 0.5) : Dropout(2, p) {}
};

struct TENON_API Dropout3d : Dropout {
  explicit Dropout3d(double p = 0.5) : Dropout(3, p) {}
};

/// Joins the axes from `first` to `last`.
struct TENON_API Flatten : Functional {
  explicit Flatten(std::int64_t first = 1, std::int64_t last = -1);
};

struct TENON_API Unflatten : Functional {
  Unflatten(std::int64_t axis, const Shape& sizes);
};

/// Applies modules in turn. They are its children, named `0`, `1` and so on.
class TENON_API Sequential : public UnaryModule {
 public:
  using Layer = AnyModule;

  Sequential(std::initializer_list<Layer> layers = {});
  template <detail::TensorModule First, detail::TensorModule Second, detail::TensorModule... Rest>
  Sequential(const First& first, const Second& second, const Rest&... rest)
      : Sequential(std::initializer_list<Layer>{first, second, rest...}) {}

  void push_back(const Layer& layer);
  std::size_t size() const noexcept { return layers_->size(); }
  auto begin() const noexcept { return layers_->cbegin(); }
  auto end() const noexcept { return layers_->cend(); }
  /// A negative position counts from the back. Throws `IndexError` for one outside the list.
  const AnyModule& operator[](std::int64_t position) const;
  Tensor forward(const Tensor& x) const override;

 private:
  detail::SharedPart<std::deque<Layer>> layers_;
};

}  // namespace tenon::nn
