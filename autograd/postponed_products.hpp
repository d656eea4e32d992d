#pragma once

// In an unrolled loop, each step adds a shallow product to the gradient of a shared weight, which reads and writes all
// of that gradient. So a backward pass collects their factors, and multiplies them at once.

#include "runtime/session.hpp"

#include <tenon/tensor.hpp>

#include <vector>

namespace tenon::detail {

class PostponedProducts {
 public:
  /// The sum, over the pairs, of the left matrix transposed times the right one.
  using Multiply = Tensor (*)(const char* op, const TensorList& lefts, const TensorList& rights);

  /// Takes a term for `total`, which must stay where it is. False if the caller had better multiply now.
  bool add(Tensor& total, const char* op, const Tensor& left, const Tensor& right, Multiply multiply);
  /// Completes the totals that lie in [begin, end).
  void run(const Tensor* begin, const Tensor* end);
  /// Also comes before any of the user's code, which may write to a factor.
  void run_all();
  bool empty() const noexcept { return sums_.empty(); }

 private:
  struct Sum {
    Tensor* total;
    const char* op;
    Multiply multiply;
    Ref<Session> session;
    TensorList lefts{};
    TensorList rights{};
    std::int64_t depth = 0;
  };

  void finish(std::size_t position);

  std::vector<Sum> sums_;
};

}  // namespace tenon::detail
