#pragma once

// Gather and scatter on the tape, for ops that have checked their arguments. All operands have one rank, at least 1.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// `index` is int64.
Tensor gathered(const char* op, const Tensor& x, std::size_t axis, const Tensor& index);

/// Zeros of `shape` with `source`, which has the shape of `index`, added at `index`.
Tensor scattered_sum(const char* op, const Shape& shape, std::size_t axis, const Tensor& index, const Tensor& source);

/// The vector `positions` along `axis`, repeated over the other axes of `shape`.
Tensor spread(const Tensor& positions, std::size_t axis, Shape shape);

/// The rows of `x` at `positions`, whose shape replaces the first axis.
Tensor rows_at(const char* op, const Tensor& x, const Tensor& positions);

/// Writes or adds `source`, which has the shape of `index`, to `x`.
void scatter_into(const char* op, const Tensor& x, std::size_t axis, const Tensor& index, const Tensor& source,
                  bool accumulate);

struct ScatterOperands {
  std::size_t axis;
  Tensor index;
  Tensor source;  ///< With the shape of `index`.
};
/// Checks the arguments of a `scatter`, and puts them in that form.
ScatterOperands scatter_operands(const char* op, const Tensor& x, std::int64_t axis, const Tensor& index,
                                 const Tensor& source);

/// As int64, with those from `-size` to -1 counted from the back.
Tensor from_front(const Tensor& positions, std::int64_t size);

/// The row-major positions at which `mask` is true. Waits for the device.
Tensor true_positions(const char* op, const Tensor& mask);

}  // namespace tenon::detail
