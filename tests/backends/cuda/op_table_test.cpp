// Compiles the kernels of the public operations, so that a machine without a GPU still finds one that is broken.

#include "tests/ops/op_table.hpp"
#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/compiler/fused_steps.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <set>

namespace tenon::test {
namespace {

void run_with_gradients(const Sample& sample) {
  const Tensor result = sample.run(sample.tensors(true));
  if (result.requires_grad()) sum(result).backward();
}

/// Every row runs in float32 and in a second dtype and layout, which the rows take in turn. Dtypes and layouts
/// change how a kernel loads and stores, not what it computes, so all their combinations would only cost time.
void run_rows_of(const std::string& family) {
  std::size_t turn = 0;
  for (const OpRow& row : op_rows()) {
    if (row.family != family) continue;
    if (row.takes(float32)) run_with_gradients({row, float32, Layout::Contiguous});
    const auto dtype = [&] { return all_dtypes.at(turn % all_dtypes.size()); };
    for (++turn; !row.takes(dtype());) ++turn;
    run_with_gradients({row, dtype(), all_layouts.at(turn % all_layouts.size())});
  }
}

/// The kernels of all that `action` asks a device about.
void check_compiles(const std::function<void()>& action, int architecture = 90) {
  std::vector<backend::Op> ops;
  const TestDevice observed({.on_prepare = [&](const backend::Op& op) { ops.push_back(op); }});
  run_in_session(observed.device, {.strict = true}, [&](DeviceSession& /*session*/) { action(); });
  BOOST_CHECK_GT(compile_kernels(ops, architecture), 0U);
}

TENON_TEST(nvrtc, float8) {
  check_compiles([] {
    for (const DType dtype : {float8_e4m3fn, float8_e5m2}) {
      const Tensor x = ones({8, 64}).to(dtype);
      cat({x[arange(2)].t().contiguous().t(), x}).to(bfloat16);
    }
  });
}

TENON_TEST(nvrtc, fused_steps) {
  check_compiles([] {
    for (const FusedStep& step : fused_steps()) compile([&, function = step.make()] { return function(step.rows); })();
  });
}

TENON_TEST(nvrtc, attention_and_recurrences) {
  check_compiles([] {
    const Tensor x = randn({2, 2, 300, 20}).requires_grad_();
    const Tensor bias = randn({300, 300}).requires_grad_();
    scaled_dot_product_attention(x, x, x, {.attn_mask = bias, .dropout_p = 0.5, .is_causal = true}).sum().backward();
    for (const DType dtype : {float32, bfloat16}) {
      const Tensor z = randn({1, 1, 1100, 20}, {dtype}).requires_grad_();
      scaled_dot_product_attention(z, z, z).sum().backward();
      const Tensor y = x.detach().to(dtype).requires_grad_();
      scaled_dot_product_attention(y, y, y, {.attn_mask = bias[0] > 0}).sum().backward();
      // In one block, in a cluster, and in a grid; then two side by side.
      for (const int hidden : {9, 50, 300}) nn::GRU(20, hidden, {.dtype = dtype})(y[0]).output.sum().backward();
      const nn::LSTM both(20, 400, {.bidirectional = true, .dtype = dtype});
      compile([&] { both(y[0].narrow(1, 0, 9)).output.sum().backward(); })();
    }
  });
}

TENON_TEST(nvrtc, attention_and_recurrences_before_hopper) {
  const auto action = [] {
    const Tensor x = randn({2, 40, 20}).requires_grad_();
    scaled_dot_product_attention(x, x, x).sum().backward();
    for (const int hidden : {9, 300}) nn::LSTM(20, hidden)(x).output.sum().backward();
  };
  check_compiles(action, 80);
}

TENON_TEST(nvrtc, linear_algebra_and_transforms) {
  check_compiles([] {
    for (const int n : {3, 12, 70}) {
      const Tensor a = (randn({2, n, n}) / n + eye(n)).to(n == 12 ? float64 : float32).requires_grad_();
      const Tensor solved = linalg::solve(a, linalg::cholesky(a.matmul(a.mT())));
      (solved + linalg::qr(a).q + linalg::eigh(a).eigenvectors + linalg::pinv(a)).sum().backward();
    }
    fft::irfft2(fft::ifft(fft::rfft2(ones({4, 4}))));
  });
}

bool add_compile_tests() {
  std::set<std::string> families;
  for (const OpRow& row : op_rows()) families.insert(row.family);
  for (const std::string& family : families) {
    add_test("nvrtc/" + family, [family] { check_compiles([&] { run_rows_of(family); }); });
  }
  return true;
}

const bool compile_tests_added = add_compile_tests();

}  // namespace
}  // namespace tenon::test
