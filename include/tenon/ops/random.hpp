#pragma once

// Random tensors.

#include <tenon/tensor.hpp>

// All draws come from the current session's Philox stream: a seed gives the same numbers on every backend.

namespace tenon {

/// Uniform on [0, 1).
TENON_API Tensor rand(const Shape& shape, const TensorOptions& options = {});
TENON_API Tensor rand_like(const Tensor& x, const TensorOptions& options = {});
/// Standard normal.
TENON_API Tensor randn(const Shape& shape, const TensorOptions& options = {});
TENON_API Tensor randn_like(const Tensor& x, const TensorOptions& options = {});
/// Integers in [low, high), int64 by default.
TENON_API Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options = {});
TENON_API Tensor randint(std::int64_t high, const Shape& shape, const TensorOptions& options = {});
/// 1 with each element's probability, else 0.
TENON_API Tensor bernoulli(const Tensor& probabilities);
TENON_API Tensor randperm(std::int64_t count, const TensorOptions& options = {});

struct MultinomialOptions {
  bool replacement = false;
};

/// `count` int64 positions drawn from each row of [classes] or [rows, classes] non-negative weights.
/// A row with a negative or non-finite weight, or too few positive ones, gives an `IndexError`.
TENON_API Tensor multinomial(const Tensor& weights, std::int64_t count, const MultinomialOptions& options = {});

}  // namespace tenon
