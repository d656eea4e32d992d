#pragma once

// Random steps over matrices, made of what the passes rearrange: reshapes, rows and columns, products, joins and
// writes.

#include "tests/compiler/scenario.hpp"

#include <random>

namespace tenon::test {

/// `usual`, times `TENON_TEST_ROUNDS` if that is set.
inline unsigned random_rounds(unsigned usual) {
  const char* factor = std::getenv("TENON_TEST_ROUNDS");
  return usual * (factor != nullptr ? std::stoi(factor) : 1);
}

/// Draws its ops as it goes, so that one seed gives the same step on every run.
class RandomStep {
 public:
  RandomStep(unsigned seed, List inputs) : random_(seed), values_(std::move(inputs)) {}

  List run(int length) {
    for (int i = 0; i < length; ++i) {
      const Tensor x = any_value();
      const int64_t kind = below(4);
      values_.push_back(kind == 0 ? viewed(x) : kind == 1 ? written(x) : computed(x));
    }
    return {values_.back(), any_value(), any_value().sum(below(2))};
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }

  /// Mostly a recent one, so that chains form.
  Tensor any_value() {
    const int64_t count = std::ssize(values_);
    return values_[count - 1 - below(below(3) == 0 ? count : std::min<int64_t>(count, 3))];
  }

  /// A value that has the shape of `x`, or of one of its rows or columns.
  Tensor beside(const Tensor& x) {
    Tensor other = x;
    for (int attempt = 0; attempt < 6 && other.is_same(x); ++attempt) {
      const Tensor y = any_value();
      if (y.numel() == x.numel()) other = y.reshape(x.shape());
    }
    const int64_t axis = below(2);
    return below(4) == 0 ? other.narrow(axis, below(x.size(axis)), 1) : other;
  }

  Tensor viewed(const Tensor& x) {
    const int64_t axis = below(2);
    switch (below(4)) {
      case 0: return x.t();
      case 1: return x.reshape({x.size(1), x.size(0)});
      case 2: return x.slice(axis, below(2) % x.size(axis), {}, 2);
      default: return x.chunk(2, axis).back();
    }
  }

  Tensor written(const Tensor& x) {
    const Tensor y = beside(x);
    switch (below(5)) {
      case 0: return x.copy_(y);
      case 1: return x.mul_(0.5).add_(y * 0.5);
      case 2: return x.copy_(product_like(x));
      case 3: return x.sub_(x.mean(below(2), {.keepdim = true}));
      default: return x.add_(product_like(y.expand(x.shape())));
    }
  }

  static Tensor product_like(const Tensor& x) { return matmul(x, tanh(matmul(x.t(), x) / x.size(0))) / x.size(1); }

  Tensor computed(const Tensor& x) {
    const Tensor y = beside(x);
    const int64_t axis = below(2);
    switch (below(10)) {
      case 0: return sin(x) * y;
      case 1: return x - y;
      case 2: return softmax(x, axis);
      case 3: return layer_norm(x, {x.size(1)}, {.eps = 0.1});
      case 4: return tanh(x.sum(axis, {.keepdim = true})) + y;
      case 5: return amax(x, axis, {.keepdim = true}) * x.mean();
      case 6: return tanh(linear(x, cos(x.slice(0, 0, 7)), x.slice(0, 0, 7).select(1, 0)) / x.size(1));
      case 7: return x.numel() > 40000 ? x : cat({product_like(x), flip(x, axis)}, below(2));
      case 8: return index_select(x, axis, remainder(arange(x.size(axis)) * 3, x.size(axis)));
      default: return roll(x, 1, axis) + full(x.shape(), 0.25, {float64});
    }
  }

  std::mt19937 random_;
  List values_;
};

}  // namespace tenon::test
