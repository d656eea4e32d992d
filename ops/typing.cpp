// Result types, autocast, and the checks of dtypes.

#include "ops/typing.hpp"

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "kernels/cpu/simd/half.hpp"
#include "runtime/complex_launches.hpp"

#include <cmath>

namespace tenon::detail {
namespace {

using MaybeDType = std::optional<DType>;

MaybeDType outranking(MaybeDType higher, MaybeDType lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (is_complex(*lower) && is_inexact(*higher)) return complex_dtype(*higher);
  const bool lower_kind_wins = *higher == bool_ || (is_inexact(*lower) && !is_inexact(*higher));
  return lower_kind_wins ? promote_types(*higher, *lower) : higher;
}

}  // namespace

DType result_type(const Operands& operands) {
  MaybeDType with_axes;
  MaybeDType without_axes;
  MaybeDType numbers;
  for (const TensorRef operand : operands) {
    const TensorImpl& impl = TensorImpl::of(*operand);
    const bool is_number = impl.is_number || impl.view.source == Source::Scalar;
    DType dtype = impl.view.dtype;
    if (is_number && real_dtype(dtype) == float64)
      dtype = dtype == float64 ? get_default_dtype() : complex_dtype(get_default_dtype());
    MaybeDType& tensors = impl.view.shape.empty() ? without_axes : with_axes;
    MaybeDType& rank = is_number ? numbers : tensors;
    rank = rank && *rank != dtype ? promote_types(*rank, dtype) : dtype;
  }
  return outranking(with_axes, outranking(without_axes, numbers)).value_or(float32);
}

DType autocast_widened(DType dtype) noexcept {
  return modes.autocast && is_floating_point(dtype) ? backend::register_type(dtype) : dtype;
}

Tensor autocast_lowered(const Tensor& x) {
  const bool is_lowered = modes.autocast && x.defined() && is_floating_point(x.dtype()) && x.dtype() != float64;
  return is_lowered ? cast(x, *modes.autocast) : x;
}

double rounded_to(DType dtype, double value) noexcept {
  const auto single = static_cast<float>(value);
  if (dtype == float8_e4m3fn) return cpu::from_float8_e4m3fn(cpu::to_float8_e4m3fn(single));
  if (dtype == float8_e5m2) return cpu::from_float8_e5m2(cpu::to_float8_e5m2(single));
  if (dtype == float16) return cpu::from_float16(cpu::to_float16(single));
  if (dtype == bfloat16) return cpu::from_bfloat16(cpu::to_bfloat16(single));
  return dtype == float32 ? single : value;
}

void require_floating(const char* op, DType dtype, const char* role) {
  if (is_complex(dtype)) fail_complex(op);
  if (!is_floating_point(dtype))
    fail<DTypeError>("{}: {} must be floating, not {}; convert with to()", op, role, dtype);
  if (is_float8(dtype))
    fail<DTypeError>("{}: {} must have 16 bits or more, not be {}; convert with to()", op, role, dtype);
}

void require_inexact(const char* op, DType dtype, const char* role) { require_floating(op, real_dtype(dtype), role); }

void require_numeric(const char* op, DType dtype, const char* role) {
  if (dtype == bool_) fail<DTypeError>("{}: {} must be numeric, not bool", op, role);
}

void require_integer(const char* op, DType dtype, const char* role) {
  if (is_inexact(dtype) || dtype == bool_) fail<DTypeError>("{}: {} must be integers, not {}", op, role, dtype);
}

void require_bool(const char* op, DType dtype, const char* role) {
  if (dtype != bool_) fail<DTypeError>("{}: {} must be bool, not {}", op, role, dtype);
}

void require_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() == b.dtype()) return;
  fail<DTypeError>("{}: the dtypes differ, {} and {}; convert one with to()", op, a.dtype(), b.dtype());
}

void require_parameter_dtype(const char* op, const Tensor& x, const Tensor& parameter) {
  if (backend::register_type(parameter.dtype()) != backend::register_type(x.dtype()))
    require_same_dtype(op, x, parameter);
}

void require_fits(const char* op, Scalar value, DType dtype) {
  if (is_inexact(dtype) || dtype == bool_ || dtype == value.dtype()) return;
  const bool is_signed = traits_of(dtype).category == DTypeClass::Signed;
  const double beyond = std::ldexp(1.0, traits_of(dtype).digits);
  const double whole = std::trunc(value.to<double>());
  if (whole >= (is_signed ? -beyond : 0) && whole < beyond) return;
  fail<ValueError>("{}: {} does not fit {}", op, value.to<double>(), dtype);
}

}  // namespace tenon::detail
