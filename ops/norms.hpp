#pragma once

// The p-norm of each row, of one operand or of the difference of two.

#include "autograd/formula/formula.hpp"

#include <cmath>

namespace tenon::detail {

/// A square root whose gradient at 0 is 0.
inline Expr flat_root(const Expr& x) {
  return with_gradient(sqrt(x), x, [](const Expr&, const Expr& y, const Expr& g) {
    return where(y == 0, 0, g / (2 * where(y == 0, 1, y)));
  });
}

/// Each takes its one or two tensors, and then p. They are never destroyed; see `builtin`.
class NormFormulas {
 public:
  NormFormulas(const char* name, std::size_t tensors) {
    const Expr x = tensors == 1 ? symbol(0) : symbol(0) - symbol(1);
    const Expr power = per_row(symbol(tensors));
    const auto formula = [&](const Expr& value) { return new Formula(name, tensors + 1, std::vector{value}); };
    count_ = formula(row_sum(x != 0));
    taxicab_ = formula(row_sum(abs(x)));
    euclidean_ = formula(flat_root(row_sum(x * x)));
    largest_ = formula(row_max(abs(x)));
    smallest_ = formula(row_min(abs(x)));
    general_ = formula(with_gradient(pow(row_sum(pow(abs(x), power)), 1 / power), x,
                                     [power](const Expr& at, const Expr& y, const Expr& g) {
                                       const Expr is_flat = at == 0 || y == 0;
                                       const Expr share = where(is_flat, 1, abs(at)) / where(is_flat, 1, y);
                                       return where(is_flat, 0, g * sign(at) * pow(share, power - 1));
                                     }));
  }

  const Formula& for_order(double p) const {
    if (std::isinf(p)) return p > 0 ? *largest_ : *smallest_;
    if (p == 0) return *count_;
    if (p == 1) return *taxicab_;
    return p == 2 ? *euclidean_ : *general_;
  }

 private:
  const Formula* count_;
  const Formula* taxicab_;
  const Formula* euclidean_;
  const Formula* largest_;
  const Formula* smallest_;
  const Formula* general_;
};

}  // namespace tenon::detail
