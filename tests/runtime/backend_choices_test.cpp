// What the backend decides, and no layer above it guesses.

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

using backend::OpKind;

TENON_TEST(backend_choices, attention_is_offered_in_every_dtype) {
  std::vector<DType> offered;
  const auto note = [&](const backend::Op& op) {
    if (op.kind == OpKind::Attention) offered.push_back(op.inputs[0].dtype);
  };
  const TestSession test({}, {.refused = {OpKind::Attention}, .on_prepare = note});
  const std::vector dtypes{float16, bfloat16, float32, float64};
  for (const DType dtype : dtypes) {
    const Tensor x = ones({2, 8, 8}, {.dtype = dtype});
    check_close(scaled_dot_product_attention(x, x, x), x);
  }
  BOOST_CHECK(offered == dtypes);
}

TENON_TEST(backend_choices, a_first_convolution_is_unfolded_to_the_backends_multiple_of_channels) {
  std::vector<std::int64_t> channels;
  const auto note = [&](const backend::Op& op) {
    if (op.kind == OpKind::Convolution) channels.push_back(op.inputs[0].shape[1]);
  };
  const TestSession test({}, {.on_prepare = note});
  for (const DType dtype : {bfloat16, float32}) {
    conv2d(ones({1, 3, 256, 256}, {.dtype = dtype}).to(channels_last), ones({64, 3, 2, 2}, {.dtype = dtype}), {},
           {.stride = 2});
  }
  BOOST_CHECK((channels == std::vector<std::int64_t>{8, 3}));
}

}  // namespace
}  // namespace tenon::test
