// Derivatives of functions of several tensors, and whole Jacobians in one mapped pass.

#include "ops/composition.hpp"
#include "ops/typing.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/views.hpp>
#include <tenon/transforms.hpp>

namespace tenon {

using namespace detail;

namespace {

/// A call of a function, with its graph.
class Linearised {
 public:
  Linearised(const char* op, const TensorListFunction& function, const TensorList& inputs)
      : op_(op), keeps_history_(is_grad_enabled()) {
    const GradMode recording(true);
    for (const Tensor& x : inputs) {
      require_floating(op, x.dtype());
      variables_.push_back(keeps_history_ && x.requires_grad() ? cloned(x) : x.detach().requires_grad_());
    }
    output_ = function(variables_);
    require_floating(op, output_.dtype(), "the function's result");
  }

  Tensor output() const { return keeps_history_ ? output_ : output_.detach(); }

  std::vector<Tensor> pull_back(const Tensor& seed) const {
    return gradients({output_}, {seed}, variables_, keeps_history_);
  }

  /// The backward pass is linear in its seed, so its own backward pass goes forward.
  void prepare_push_forward() {
    const GradMode recording(true);
    seed_ = zeros_like(output_, {.requires_grad = true});
    pulled_ = gradients({output_}, {seed_}, variables_, true);
  }
  Tensor push_forward(std::size_t input, const Tensor& tangent) const {
    return gradients({pulled_[input]}, {tangent}, {seed_}, keeps_history_)[0];
  }
  Tensor push_forward(const TensorList& tangents) const {
    return gradients(pulled_, checked(tangents), {seed_}, keeps_history_)[0];
  }

  std::vector<Tensor> hessian_times(const TensorList& vectors) const {
    if (output_.numel() != 1)
      fail<ShapeError>("{}: the function must give one element, not shape {}", op_, output_.shape());
    const GradMode recording(true);
    return gradients(gradients({output_}, {ones_like(output_)}, variables_, true), checked(vectors), variables_,
                     keeps_history_);
  }

 private:
  /// Zeros for what the outputs ignore.
  static std::vector<Tensor> gradients(const TensorList& outputs, const TensorList& seeds, const TensorList& inputs,
                                       bool create_graph) {
    TensorList roots;
    GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad()) continue;
      roots.push_back(outputs[i]);
      options.grad_outputs.push_back(seeds[i]);
    }
    std::vector<Tensor> found = grad(roots, inputs, options);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!found[i].defined()) found[i] = zeros_like(inputs[i]);
    }
    return found;
  }

  const TensorList& checked(const TensorList& directions) const {
    if (directions.size() != variables_.size())
      fail<ValueError>("{}: {} inputs but {} directions", op_, variables_.size(), directions.size());
    for (std::size_t i = 0; i < directions.size(); ++i) {
      if (directions[i].shape() == variables_[i].shape()) continue;
      fail<ShapeError>("{}: direction {} does not match input {}", op_, directions[i].shape(), variables_[i].shape());
    }
    return directions;
  }

  const char* op_;
  bool keeps_history_;
  TensorList variables_;
  Tensor output_;
  Tensor seed_;
  TensorList pulled_;
};

/// Each tensor of the shape of `x` with a single one, stacked.
Tensor basis_like(const Tensor& x) { return eye(x.numel(), x.options()).view(spliced(x.shape(), 0, 0, {x.numel()})); }

}  // namespace

std::vector<Tensor> detail::reverse_jacobians(const TensorListFunction& function, const TensorList& inputs) {
  const Linearised call("jacrev", function, inputs);
  const Tensor output = call.output();
  // A checkpoint draws its numbers again in backward, and each row must see the same ones.
  std::vector<Tensor> jacobians = vmap([&](const Tensor& seed) { return call.pull_back(seed); },
                                       {.randomness = Randomness::Same})(basis_like(output));
  for (Tensor& jacobian : jacobians) jacobian = jacobian.reshape(spliced(jacobian.shape(), 0, 1, output.shape()));
  return jacobians;
}

std::vector<Tensor> detail::forward_jacobians(const TensorListFunction& function, const TensorList& inputs) {
  Linearised call("jacfwd", function, inputs);
  call.prepare_push_forward();
  std::vector<Tensor> jacobians;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto column = [&](const Tensor& tangent) { return call.push_forward(i, tangent); };
    const Tensor columns = vmap(column, {.out_dim = -1, .randomness = Randomness::Same})(basis_like(inputs[i]));
    jacobians.push_back(columns.reshape(spliced(columns.shape(), columns.dim() - 1, 1, inputs[i].shape())));
  }
  return jacobians;
}

VjpResult vjp(const TensorListFunction& function, const TensorList& inputs) {
  const Linearised call("vjp", function, inputs);
  return {call.output(), [call](const Tensor& gradient) { return call.pull_back(gradient); }};
}

JvpResult jvp(const TensorListFunction& function, const TensorList& inputs, const TensorList& tangents) {
  Linearised call("jvp", function, inputs);
  call.prepare_push_forward();
  return {call.output(), call.push_forward(tangents)};
}

std::vector<Tensor> hvp(const TensorListFunction& function, const TensorList& inputs, const TensorList& vectors) {
  return Linearised("hvp", function, inputs).hessian_times(vectors);
}

}  // namespace tenon
