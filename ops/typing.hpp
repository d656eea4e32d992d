#pragma once

// Which dtypes an op takes, and which it gives.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// PyTorch's promotion: tensors with axes outrank those without, which outrank numbers, unless of a higher kind.
DType result_type(const Operands& operands);

/// What an op that needs reals computes for `dtype`.
inline DType floating(DType dtype) noexcept { return is_inexact(dtype) ? dtype : get_default_dtype(); }
/// What a sum or product of `dtype` gives.
constexpr DType accumulated(DType dtype) noexcept { return is_inexact(dtype) ? dtype : int64; }
/// Under `Autocast`, float32 for the half types.
DType autocast_widened(DType dtype) noexcept;
/// Under `Autocast`, a floating tensor other than float64 in the half type. It may be undefined.
Tensor autocast_lowered(const Tensor& x);

/// The nearest value that a floating `dtype` holds.
double rounded_to(DType dtype, double value) noexcept;

/// A failed requirement is a `DTypeError`, naming `op` and the operand's `role`. Float8 does not count as floating.
void require_floating(const char* op, DType dtype, const char* role = "the input");
/// Floating or complex.
void require_inexact(const char* op, DType dtype, const char* role = "the input");
void require_numeric(const char* op, DType dtype, const char* role);
void require_integer(const char* op, DType dtype, const char* role);
void require_bool(const char* op, DType dtype, const char* role);
void require_same_dtype(const char* op, const Tensor& a, const Tensor& b);
/// Requires the input's dtype, except that a half input may have float32 parameters.
void require_parameter_dtype(const char* op, const Tensor& x, const Tensor& parameter);

/// Throws `ValueError` for a number that an integer `dtype` cannot hold.
void require_fits(const char* op, Scalar value, DType dtype);

}  // namespace tenon::detail
