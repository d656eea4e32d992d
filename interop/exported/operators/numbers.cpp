// The ops on sizes and other numbers, and the checks that a graph makes while it runs.

#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"
#include "interop/exported/arithmetic.hpp"
#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/maps.hpp>

#include <cmath>

namespace tenon::detail::exported {
namespace {

template <Scalar (*function)(Scalar, Scalar)>
constexpr auto of_numbers = [](Call& c) { return function(c.number(0), c.number(1)); };

template <double (*rounding)(double)>
constexpr auto to_integer = [](Call& c) { return python::rounded(c.number(0), rounding); };

Scalar python_round(const Call& c) {
  if (!c.has(1)) return python::rounded(c.number(0), std::nearbyint);
  const double scale = std::pow(10.0, c.real(1));
  return std::nearbyint(c.real(0) * scale) / scale;
}

Scalar sum_of_numbers(const Call& c) {
  Scalar total = 0;
  for (std::size_t i = 0; i < c.size(); ++i) {
    for (const std::int64_t term : c.sizes(i)) total = python::add(total, term);
  }
  return total;
}

void check_range(const Call& c) {
  const std::int64_t size = c.integer(0);
  if (size >= c.maybe_integer(1).value_or(size) && size <= c.maybe_integer(2).value_or(size)) return;
  fail<ValueError>("Exported: the size {}, which comes from data, lies outside the range of the export", size);
}

const char* const failed_assertion = "Exported: an assertion of the model does not hold for these inputs";
const char* const bad_matrix = "Exported: a matrix is singular, or not positive definite";

/// It does not wait for the device, which reports a failure as it does a bad index.
template <const char* const& message>
void check_later(const Tensor& condition) {
  checked_by<message>(condition, condition.to(int32));
}

}  // namespace

Operators number_operators() {
  using enum Operator::Kind;
  static constexpr Operator table[] = {
      {"sym_size size", "self dim", [](Call& c) { return Scalar(c[0].size(c.integer(1))); }},
      {"sym_numel numel", "self", [](Call& c) { return Scalar(c[0].numel()); }},
      {"sym_stride stride", "self dim", [](Call& c) { return Scalar(c[0].stride(c.integer(1))); }, Strided},
      {"sym_storage_offset", "self", [](Call& c) { return Scalar(view_of(c[0]).offset); }, Strided},
      {"sym_is_contiguous", "self", [](Call& c) { return Scalar(c[0].is_contiguous()); }, Strided},
      {"item _local_scalar_dense", "self", [](Call& c) { return item_of(c[0]); }},
      {"is_nonzero", "self", [](Call& c) { return Scalar(c.flag(0)); }},
      {"equal", "self other", [](Call& c) { return Scalar(equal(c[0], c[1])); }},
      {"allclose", "self other rtol=1e-5 atol=1e-8 equal_nan=False",
       [](Call& c) { return Scalar(allclose(c[0], c[1], {c.real(2), c.real(3), c.flag(4)})); }},
      {"_shape_as_tensor", "self", [](Call& c) { return tensor(c[0].shape().vec()); }},

      {"_operator.add", "*", of_numbers<python::add>},
      {"_operator.sub", "*", of_numbers<python::sub>},
      {"_operator.mul", "*", of_numbers<python::mul>},
      {"_operator.truediv", "*", of_numbers<python::truediv>},
      {"_operator.floordiv", "*", of_numbers<python::floordiv>},
      {"_operator.mod", "*", of_numbers<python::mod>},
      {"_operator.pow math.pow", "*", of_numbers<python::pow>},
      {"_operator.lshift", "*", of_numbers<python::lshift>},
      {"_operator.rshift", "*", of_numbers<python::rshift>},
      {"_operator.and_", "*", of_numbers<python::bit_and>},
      {"_operator.or_", "*", of_numbers<python::bit_or>},
      {"_operator.xor", "*", of_numbers<python::bit_xor>},
      {"_operator.eq", "*", of_numbers<python::eq>},
      {"_operator.ne", "*", of_numbers<python::ne>},
      {"_operator.lt", "*", of_numbers<python::lt>},
      {"_operator.le", "*", of_numbers<python::le>},
      {"_operator.gt", "*", of_numbers<python::gt>},
      {"_operator.ge", "*", of_numbers<python::ge>},
      {"torch.sym_max", "*", of_numbers<python::max>},
      {"torch.sym_min", "*", of_numbers<python::min>},
      {"math.floor", "*", to_integer<std::floor>},
      {"math.ceil", "*", to_integer<std::ceil>},
      {"math.trunc torch.sym_int", "*", to_integer<std::trunc>},
      {"builtins.round", "*", [](Call& c) { return python_round(c); }},
      {"_operator.pos", "*", [](Call& c) { return c.number(0); }},
      {"_operator.neg", "*", [](Call& c) { return python::mul(c.number(0), -1); }},
      {"_operator.abs builtins.abs", "*",
       [](Call& c) { return python::max(c.number(0), python::mul(c.number(0), -1)); }},
      {"torch.sym_not _operator.not_", "*", [](Call& c) { return Scalar(!c.flag(0)); }},
      {"torch.sym_float", "*", [](Call& c) { return Scalar(c.real(0)); }},
      {"torch.sym_ite", "*", [](Call& c) { return c.number(c.flag(0) ? 1 : 2); }},
      {"torch.sym_sum", "*", [](Call& c) { return sum_of_numbers(c); }},
      {"torch._sym_sqrt torch.sym_sqrt math.sqrt", "*", [](Call& c) { return Scalar(std::sqrt(c.real(0))); }},
      {"torch._sym_log2 math.log2", "*", [](Call& c) { return Scalar(std::log2(c.real(0))); }},

      // The dtype may differ under autocast, and the device anywhere.
      {"_assert_tensor_metadata _print record_stream retain_grad", "*", [](Call&) {}},
      {"_assert_scalar", "self assert_msg",
       [](Call& c) {
         if (!c.flag(0)) fail<ValueError>("Exported: the export does not hold for these inputs: {}", c.text(1));
       },
       Effect},
      {"_linalg_check_errors", "*", [](Call& c) { check_later<bad_matrix>(c[0] == 0); }, Effect},
      {"_assert_async", "self assert_msg?", [](Call& c) { check_later<failed_assertion>(c[0].to(bool_)); }, Effect},
      {"sym_constrain_range sym_constrain_range_for_size", "size min? max?", [](Call& c) { check_range(c); }, Effect},
  };
  return table;
}

}  // namespace tenon::detail::exported
