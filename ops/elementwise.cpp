// Broadcasting, promotion and writing in place, for all elementwise ops.

#include "ops/elementwise.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/in_place.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool can_store(DType from, DType to) {
  return (is_complex(to) || !is_complex(from)) && (is_inexact(to) || !is_inexact(from)) &&
         (to != bool_ || from == bool_);
}

void check_fits(const char* op, const Shape& shape, DType dtype, const Tensor& x) {
  if (shape != x.shape()) fail<ShapeError>("{}: the result has shape {}, which does not fit {}", op, shape, x.shape());
  if (!can_store(dtype, x.dtype())) {
    fail<DTypeError>("{}: the result is {}, which a {} tensor cannot hold", op, dtype, x.dtype());
  }
}

}  // namespace

Shape broadcast_shape(const char* op, const Operands& operands) {
  Shape shape = operands[0]->shape();
  for (std::size_t i = 1; i < operands.size(); ++i) broadcast_into(op, shape, operands[i]->shape());
  return shape;
}

Domain map_domain(const char* op, Gives gives, const Operands& operands) {
  const View& first = view_of(*operands[0]);
  const auto is_like_first = [&](TensorRef operand) {
    const TensorImpl& other = TensorImpl::of(*operand);
    return other.view.storage && !other.is_number && other.view.dtype == first.dtype && other.view.shape == first.shape;
  };
  if (gives == Gives::Promoted && std::ranges::all_of(operands, is_like_first)) return {first.shape, first.dtype};
  const DType promoted = gives == Gives::Floating ? floating(result_type(operands)) : result_type(operands);
  return {.shape = broadcast_shape(op, operands),
          .dtype = gives == Gives::Bool ? bool_ : promoted,
          .operand_dtype = promoted};
}

const Tensor& map_in_place(const char* op, const Formula& formula, Gives gives, const Tensor& x,
                           const Operands& operands) {
  const Domain domain = map_domain(op, gives, operands);
  check_fits(op, domain.shape, domain.dtype, x);
  check_writable(op, x);

  if (!is_taped(operands)) {
    ViewList views;
    for (const TensorRef operand : operands) views.push_back(&view_of(*operand));
    formula.write(domain.operand_dtype, views, {&view_of(x)});
    return x;
  }
  // Backward must see the values from before the write.
  TensorList before;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool is_lost =
        view_of(*operands[i]).storage == view_of(x).storage && formula.form_for(domain.operand_dtype).backward_reads(i);
    before.push_back(is_lost ? cloned(*operands[i]) : *operands[i]);
  }
  assign(op, x, formula(domain, borrow(before)), OldValue::Consumed);
  return x;
}

const Tensor& updated(const char* op, const Operands& operands, const std::function<Tensor(const Tensor&)>& compute) {
  const Tensor& x = *operands[0];
  check_writable(op, x);
  // Backward must see the values from before the write.
  const Tensor result = compute(is_taped(operands) ? cloned(x) : x);
  check_fits(op, result.shape(), result.dtype(), x);
  assign(op, x, result, OldValue::Discarded);
  return x;
}

Tensor coordinate_operand(const Shape& shape, std::size_t axis) {
  Strides strides;
  strides.resize(shape.size(), 0);
  if (!shape.empty()) strides[axis] = 1;
  return position_operand(shape, strides);
}

}  // namespace tenon::detail
