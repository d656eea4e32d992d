// Random chains of views, in-place writes and ops give on every backend what a naive model of them gives.

#include "tests/support/differences.hpp"
#include "tests/support/random_program.hpp"
#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

constexpr unsigned program_count = 150;
/// Finite differences run the model twice for each input element, so only some programs get them.
constexpr unsigned differentiated_count = 40;

Array weights_for(const Shape& shape, std::size_t value) {
  std::mt19937 random(value);
  return random_array(shape, random, -1, 1);
}

void check_gradients(const RandomProgram& program, Tensors inputs, Tensors values) {
  std::vector<Array> weights;
  Tensor loss = zeros({}, {float64});
  for (const Tensor& value : values) {
    weights.push_back(weights_for(value.shape(), weights.size()));
    loss = loss + sum(value * to_tensor(weights.back()));
  }
  const auto model_loss = [&](Arrays x) {
    const std::vector<Array> modelled = program.model(x);
    double total = 0;
    for (std::size_t i = 0; i < modelled.size(); ++i) total += inner_product(modelled[i], weights[i]);
    return total;
  };
  const std::vector<Tensor> gradients = grad(loss, inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_close(gradients[i], numeric_gradient(model_loss, program.inputs(), i), within(1e-6));
  }
}

TENON_BACKEND_TEST(property, random_programs) {
  for (unsigned seed = 0; seed < program_count; ++seed) {
    const RandomProgram program(seed);
    BOOST_TEST_INFO_SCOPE("seed " << seed << program.listing());
    const bool differentiated = seed < differentiated_count;
    std::vector<Tensor> inputs;
    for (const Array& input : program.inputs()) inputs.push_back(to_tensor(input).requires_grad_(differentiated));
    const std::vector<Tensor> values = program.run(inputs);
    const std::vector<Array> expected = program.model(program.inputs());
    for (std::size_t i = 0; i < values.size(); ++i) check_close(values[i], expected[i]);
    if (differentiated) check_gradients(program, inputs, values);
  }
}

}  // namespace
}  // namespace tenon::test
