// A plan may save a function of a value in its place, which no result may show.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {
namespace {

using HiddenFunction = std::function<Tensor(const Tensor& hidden, const Tensor& other)>;

const std::vector<TensorFunction> activations{
    [](const Tensor& x) { return gelu(x); },
    [](const Tensor& x) { return gelu(x, {.approximate = GeluApproximation::Tanh}); },
    [](const Tensor& x) { return silu(x); },
    [](const Tensor& x) { return mish(x); },
};

/// Differentiates `block` between two layers `order` times, on batches of the given numbers of rows.
void see_gradients(Trial& trial, const HiddenFunction& block, const std::vector<int64_t>& rows = {9, 9, 9},
                   int order = 1, DType dtype = float64) {
  List weights;
  for (const Shape& shape : {Shape{200, 7}, Shape{200}, Shape{200, 7}, Shape{3, 200}})
    weights.push_back((randn(shape, {dtype}) / 3).requires_grad_());
  const StepFunction step = trial.step([=](const List& batch) {
    const Tensor x = batch[0].detach().requires_grad_();
    const Tensor other = linear(x, weights[2]);
    Tensor loss = linear(block(linear(x, weights[0], weights[1]), other), weights[3]).square().mean() + other.mean();
    for (int i = 1; i < order; ++i) loss = grad(loss, {x}, {.create_graph = true})[0].square().sum();
    return grad(loss, weights);
  });
  for (const int64_t count : rows) trial.see(step({randn({count, 7}, {dtype})}));
}

TENON_SCENARIO(hoisting, an_activation_after_a_product) {
  for (const TensorFunction& f : activations) {
    for (const DType dtype : {float64, float32})
      see_gradients(trial, [=](const Tensor& h, const Tensor&) { return f(h); }, {9, 9, 9}, 1, dtype);
  }
}

TENON_SCENARIO(hoisting, gates_and_norms) {
  see_gradients(trial, [](const Tensor& h, const Tensor& other) { return silu(h) * other; });
  see_gradients(trial, [](const Tensor& h, const Tensor& other) { return gelu(h) * mish(other); });
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return silu(layer_norm(h, {200})); });
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return softmax(gelu(h), 1); });
}

TENON_SCENARIO(hoisting, the_input_has_other_readers) {
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return gelu(h) * h; });
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return gelu(h) + cumsum(silu(h), 1) / 9; });
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return gelu(h) + cumsum(h, 0) * gelu(flip(h, 1)); });
  see_gradients(trial, [](const Tensor& h, const Tensor& other) { return gelu(h.narrow(1, 3, 1)) * other; });
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return gelu(h.index_select(1, 199 - arange(200))); });
}

TENON_SCENARIO(hoisting, second_derivatives) {
  for (const TensorFunction& f : activations)
    see_gradients(trial, [=](const Tensor& h, const Tensor&) { return f(h); }, {9, 9, 9}, 2);
}

TENON_TRACED_SCENARIO(hoisting, changing_sizes) {
  see_gradients(trial, [](const Tensor& h, const Tensor&) { return gelu(h); }, {9, 9, 12, 31, 5, 1, 40, 17});
}

}  // namespace
}  // namespace tenon::test
