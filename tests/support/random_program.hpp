#pragma once

// Seeded random programs, for property-based tests.

#include "tests/support/array.hpp"

#include <memory>
#include <string>

namespace tenon::test {

/// A random chain of views, in-place writes and ops, which runs both on tensors and on a naive model of them.
/// It is smooth, and never writes to a tensor that backward needs, so its gradients are defined.
class RandomProgram {
 public:
  /// The model of a tensor: shared elements, and for each position the number of the element that it shows.
  struct View {
    std::shared_ptr<Line> elements;
    Array offsets;
  };
  /// Each step either appends a value or writes to an earlier one.
  struct Step {
    std::string description;
    std::function<void(std::vector<Tensor>&)> run;
    std::function<void(std::vector<View>&)> model;
  };

  explicit RandomProgram(unsigned seed, int length = 16);

  const std::vector<Array>& inputs() const { return inputs_; }
  /// Gives every value as it is at the end, starting with copies of the inputs.
  std::vector<Tensor> run(Tensors inputs) const;
  std::vector<Array> model(Arrays inputs) const;
  std::string listing() const;

 private:
  std::vector<Array> inputs_;
  std::vector<Step> steps_;
};

}  // namespace tenon::test
