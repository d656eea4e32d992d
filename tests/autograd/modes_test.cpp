// The scopes that change how ops run: anomaly detection and autocast.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(anomaly, names_the_forward_op) {
  const Tensor x = tensor({1.0, -1.0});
  {
    const DetectAnomaly detect;
    check_values(exp(x * inf), {inf, 0});
    TENON_CHECK_THROWS(AutogradError, exp(log(x)), "log", "NaN");
    TENON_CHECK_THROWS(AutogradError, dot(x * inf, abs(x)), "dot", "NaN");
    TENON_CHECK_THROWS(AutogradError, x.clone().pow_(0.5), "pow", "NaN");
  }
  check_values(log(x), {0, nan});
}

TENON_BACKEND_TEST(anomaly, names_the_backward_op) {
  const DetectAnomaly detect;
  const Tensor x = leaf({0});
  const Tensor y = sqrt(sin(x)) * 0;
  TENON_CHECK_THROWS(AutogradError, y.backward(), "backward of sqrt", "NaN");
}

TENON_BACKEND_TEST(autocast, products_are_narrow_and_statistics_wide) {
  const Tensor x = full({2, 2}, 1 + 1.0 / 4096);
  const Tensor labels = tensor({0, 1});
  for (const DType half : {bfloat16, float16}) {
    const Autocast autocast(half);
    const Tensor y = matmul(x, x);
    check_values(y, Line(4, 2), exact);
    for (const Tensor& narrow : {y, linear(x, x, x[0]), linear(y, x), einsum("ij,jk", {x, x}), relu(y)}) {
      BOOST_CHECK_EQUAL(narrow.dtype(), half);
    }
    for (const Tensor& wide : {softmax(y, 1), log_softmax(y, 1), layer_norm(y, {2}, {.weight = x[0]}), rms_norm(y, {2}),
                               cross_entropy(y, labels), mse_loss(y, y), x + x}) {
      BOOST_CHECK_EQUAL(wide.dtype(), float32);
    }
    BOOST_CHECK_EQUAL(matmul(x.to(float64), x.to(float64)).dtype(), float64);
    BOOST_CHECK_EQUAL(dot(labels, labels).dtype(), int64);
  }
}

TENON_BACKEND_TEST(autocast, scopes_nest) {
  const Tensor x = ones({1, 1});
  {
    const Autocast autocast;
    {
      const Autocast off(std::nullopt);
      BOOST_CHECK_EQUAL(matmul(x, x).dtype(), float32);
    }
    TENON_CHECK_THROWS(DTypeError, Autocast(float64), "Autocast", "float64");
    BOOST_CHECK_EQUAL(matmul(x, x).dtype(), bfloat16);
  }
  BOOST_CHECK_EQUAL(matmul(x, x).dtype(), float32);
}

TENON_BACKEND_TEST(autocast, parameters_keep_float32_gradients) {
  const nn::Linear layer(8, 4);
  const Tensor x = randn({16, 8});
  const Tensor labels = randint(4, {16});
  const TensorFunction loss = [&](const Tensor& input) { return cross_entropy(layer(input), labels); };
  const auto under_autocast = [](const std::function<Tensor()>& forward) {
    const Autocast autocast;
    return forward();
  };
  const Tensor mixed = grad(under_autocast([&] { return loss(x); }), {layer.weight})[0];
  BOOST_CHECK_EQUAL(mixed.dtype(), float32);
  check_close(mixed, grad(loss(x), {layer.weight})[0], tolerance_of(bfloat16));
  check_close(grad(under_autocast([&] { return checkpoint(loss, x); }), {layer.weight})[0], mixed, exact);
}

}  // namespace
}  // namespace tenon::test
