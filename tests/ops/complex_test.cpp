// Complex tensors: their dtypes, memory, views, edge values and gradients, in eager code and in compiled steps.

#include "tests/support/test.hpp"

#include <complex>
#include <numbers>

namespace tenon::test {
namespace {

using namespace std::complex_literals;
using Complexes = std::vector<std::complex<double>>;

TENON_BACKEND_TEST(complex_numbers, promote_as_in_pytorch) {
  const Tensor z = ones({2}, complex64);
  BOOST_CHECK_EQUAL((z * ones({2}, float64)).dtype(), complex128);
  BOOST_CHECK_EQUAL((z * ones({}, complex128)).dtype(), complex64);
  BOOST_CHECK_EQUAL((ones({2}, float64) * z[0]).dtype(), complex128);
  BOOST_CHECK_EQUAL((ones({2}, int64) + z).dtype(), complex64);
  BOOST_CHECK_EQUAL((ones({2}, bfloat16) * 1i).dtype(), complex64);
  BOOST_CHECK_EQUAL((arange(2) * 1i).dtype(), complex64);
  BOOST_CHECK_EQUAL((z / 2.5).abs().dtype(), float32);
  check_values(imag(ones({1}, float64) * 0.1i), {0.1}, exact);
  BOOST_CHECK_EQUAL(finfo(complex128).eps, finfo(float64).eps);
  BOOST_CHECK((ones({2}).cpu() * 1i).device().is_cpu());
}

TENON_BACKEND_TEST(complex_numbers, come_from_and_go_to_std_complex) {
  const Tensor z = tensor({{1, 2.0 - 1i}, {0.5i, 4}});
  BOOST_CHECK(z.t().to_vector<std::complex<double>>() == (Complexes{1, 0.5i, 2.0 - 1i, 4}));
  z[1][1] = 3i;
  BOOST_CHECK(z.sum().item<std::complex<float>>() == std::complex(3.0F, 2.5F));
  BOOST_CHECK_EQUAL(to_string(z), "[[1.+0.j  2.-1.j ]\n [0.+0.5j 0.+3.j ]]");
  check_values(view_as_real(cat({full({1}, 1.0 + 2i), tensor(Complexes{3i}), eye(1, complex64)[0]})),
               {1, 2, 0, 3, 1, 0});

  Complexes memory{1.0 + 1i, 2, 3i};
  from_blob(memory.data(), {2}, {.strides = Strides{2}}) *= 1i;
  BOOST_CHECK(memory == (Complexes{-1.0 + 1i, 2, -3}));
}

TENON_BACKEND_TEST(complex_numbers, lose_no_part_silently) {
  const Tensor z = tensor({1i, 0i, 2.0 + 0i});
  TENON_CHECK_THROWS(DTypeError, z.to(float32), "imaginary part", "real()");
  TENON_CHECK_THROWS(DTypeError, z[0].item<double>(), "imaginary part");
  TENON_CHECK_THROWS(DTypeError, ones({3}).mul_(z), "complex64");
  TENON_CHECK_THROWS(DTypeError, ones({3}).copy_(z), "imaginary part");
  TENON_CHECK_THROWS(DTypeError, imag(ones({3})), "must be complex");
  TENON_CHECK_THROWS(AutogradError, z.clone().requires_grad_().sum().backward(), "complex output");
  TENON_CHECK_THROWS(ShapeError, view_as_complex(ones({2, 3}).t()), "stride 1");
  TENON_CHECK_THROWS(ShapeError, view_as_complex(ones({3}).slice(0, 1)), "offset 1");
  const std::vector<TensorFunction> undefined{[](const Tensor& x) { return x < 1; },
                                              [](const Tensor& x) { return x.relu(); },
                                              [](const Tensor& x) { return x.amax(); },
                                              [](const Tensor& x) { return x.argsort(); },
                                              [](const Tensor& x) { return x.softmax(0); },
                                              [](const Tensor& x) { return mse_loss(x, x); },
                                              [](const Tensor& x) { return x.floor(); },
                                              [](const Tensor& x) { return x[x]; },
                                              [](const Tensor& x) { return layer_norm(x.real(), {3}, {x}); },
                                              [](const Tensor& x) { return x.median(); },
                                              [](const Tensor& x) { return ~x; },
                                              [](const Tensor& x) { return x.logsumexp(0); }};
  for (const TensorFunction& function : undefined) TENON_CHECK_THROWS(DTypeError, function(z), "complex");
  check_values(stack({z.to(bool_), z == 1i, logical_not(z)}), {1, 0, 1, 1, 0, 0, 0, 1, 0});
  check_values(count_nonzero(z), {2});
}

TENON_BACKEND_TEST(complex_numbers, keep_branch_cuts_and_extreme_values) {
  const auto parts = [](const Tensor& z) { return view_as_real(z); };
  const Tensor cut = complex(tensor({-4.0, -4.0}, float64), tensor({0.0, -0.0}, float64));
  check_values(parts(sqrt(cut)), {0, 2, 0, -2});
  check_values(imag(log(cut)), {std::numbers::pi, -std::numbers::pi});
  check_values(parts(asin(cut)), {-std::numbers::pi / 2, std::acosh(4), -std::numbers::pi / 2, -std::acosh(4)});
  const Tensor huge = full({1}, 3e30 + 4e30i);
  check_values(abs(huge), {5e30});
  check_values(parts(huge / huge.conj()), {-0.28, 0.96});
  check_values(parts(1 / complex(tensor({inf}), 1)), {0, 0});
  check_values(parts(exp(tensor({1000.0 + 0i}))), {inf, 0});
  check_values(parts(tanh(tensor({-1000.0 + 1i}))), {-1, 0});
  check_values(parts(pow(zeros({2}, complex64), tensor({0, 2}))), {1, 0, 0, 0});
  const Tensor odd = complex(tensor({nan, 1.0, nan}), tensor({1.0, inf, inf}));
  check_values(stack({isnan(odd), isinf(odd), isfinite(odd)}), {1, 0, 1, 0, 1, 1, 0, 0, 0});
  const Tensor zero = zeros({1}, {complex64, {}, true});
  check_values(parts(grad((zero.abs() + zero.angle() + zero.sgn().real()).sum(), zero)[0]), {0, 0});
}

TENON_BACKEND_TEST(complex_numbers, random_ones_have_unit_variance) {
  const Tensor z = randn({40000}, complex64);
  check_values(stack({z.real().var(), z.imag().var(), (z * z).mean().abs()}), {0.5, 0.5, 0}, within(0.02));
  check_values(view_as_real(rand_like(z).mean()), {0.5, 0.5}, within(0.01));
}

/// Each is of a complex [2, 3] and a real [3].
std::vector<TensorListFunction> complex_programs() {
  return {[](const TensorList& x) { return x[0].exp() * x[0].conj() / (x[1] + 1i) + x[0].abs() * x[0].angle(); },
          [](const TensorList& x) { return pow(x[0], x[1]).acosh().sum(0) + x[0].sgn().asinh(); },
          [](const TensorList& x) { return x[0].mH().matmul(x[0] * x[1]).matmul(x[0][1]); },
          [](const TensorList& x) { return fft::irfft2(fft::rfft2(x[0].real() * x[1]) * x[0].slice(1, 1), {2, 3}); },
          [](const TensorList& x) { return fft::ifft(fft::fft(x[0] + x[1], 4).square(), {}, 0); },
          [](const TensorList& x) {
            const Tensor z = x[0] * x[1];
            const Tensor imaginary = z.imag();
            z.real().mul_(x[1]);
            z[0] *= z[1];
            return imaginary * z;
          },
          [](const TensorList& x) {
            const Tensor reals = view_as_real(x[0]).sin();
            view_as_complex(reals).select(1, 1).mul_(x[0].select(1, 0) * x[1][2]);
            return reals;
          },
          [](const TensorList& x) {
            const Tensor z = zeros({2, 5}, complex128) + x[0][0][0];
            z.slice(1, 1, 4) = x[0] * x[0];
            z.index({Slice{}, tensor({0, 4})}) = x[1].slice(0, 1);
            return z * z;
          }};
}

TENON_BACKEND_TEST(complex_numbers, have_two_derivatives) {
  const TensorList inputs{randn({2, 3}, {complex128, {}, true}), randn({3}, {float64, {}, true})};
  for (const TensorListFunction& program : complex_programs()) {
    const auto summary = [&](const TensorList& x) {
      const Tensor y = program(x).flatten();
      return (y * cos(arange(y.numel(), float64))).sum();
    };
    BOOST_CHECK(gradcheck(summary, inputs, {.atol = 1e-7, .rtol = 1e-6}));
    BOOST_CHECK(gradgradcheck(summary, inputs, {.atol = 1e-6, .rtol = 1e-5}));
  }
}

TENON_BACKEND_TEST(complex_numbers, compile_freeze_and_vmap_as_eager_code) {
  for (const TensorListFunction& program : complex_programs()) {
    const auto step = [&](const Tensor& z, const Tensor& x) {
      const Tensor y = program({z, x});
      const std::vector<Tensor> slopes = grad(y.abs().square().sum(), {z, x});
      return std::vector{y.detach(), slopes[0], slopes[1], z.detach()[1]};
    };
    const auto traced = compile(step);
    const auto frozen = compile(step, {.freeze = true});
    const Tensor all_z = randn({5, 2, 3}, complex128);
    const Tensor all_x = randn({5, 3}, float64);
    const Tensor mapped = vmap([&](const Tensor& z, const Tensor& x) { return program({z, x}); })(all_z, all_x);
    for (int call = 0; call < 5; ++call) {
      const Tensor z = all_z[call].requires_grad_();
      const Tensor x = all_x[call].requires_grad_();
      const std::vector<Tensor> expected = step(z, x);
      check_close(mapped[call], expected[0], within(1e-10));
      for (const std::vector<Tensor>& results : {traced(z, x), frozen(z, x)}) {
        for (std::size_t i = 0; i < expected.size(); ++i) check_close(results[i], expected[i], within(1e-10));
      }
    }
  }
}

TENON_BACKEND_TEST(complex_numbers, a_layer_of_them_trains_in_a_compiled_step) {
  for (const bool freeze : {false, true}) {
    const nn::Linear layer(3, 2, {.dtype = complex64});
    const Tensor weight = randn({2, 3}, complex64);
    const optim::Adam optimizer(layer.parameters(), 0.05);
    const optim::EMA average(layer.parameters(), {.decay = 0.5});
    const auto step = compile(
        [&](const Tensor& x) {
          optimizer.zero_grad();
          (layer(x) - linear(x, weight) - 1i).abs().square().mean().backward();
          clip_grad_norm_(layer.parameters(), 1);
          optimizer.step();
          average.update();
        },
        {.freeze = freeze});
    for (int i = 0; i < 300; ++i) step(randn({32, 3}, complex64));
    check_close(average.averages()[0], weight, within(1e-3));
    layer.to(float64);
    BOOST_CHECK_EQUAL(layer.bias.dtype(), complex128);
    check_values(view_as_real(layer.bias), {0, 1, 0, 1}, within(1e-3));
  }
}

}  // namespace
}  // namespace tenon::test
