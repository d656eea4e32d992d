#pragma once

// Making tensors from values, constants and ranges.

#include <tenon/tensor.hpp>

#include <initializer_list>
#include <span>
#include <vector>

namespace tenon {
namespace detail {

TENON_API Tensor from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                           const TensorOptions& options);

template <class T>
concept HostMatrix = requires(const T& matrix) { matrix(matrix.rows(), matrix.cols()); };

/// `data()` and `size()` alone will not do: they do not say that the elements are contiguous, or in which order.
template <class T>
concept HostArray = Element<typename T::value_type> && requires(const T& values) { values.data(); } &&
                    (HostMatrix<T> || requires(const T& values) { values.begin() != values.end(); });

/// Numbers in nested braces.
struct TENON_API NestedList {
  template <class T>
    requires std::is_arithmetic_v<T>
  NestedList(T number) : numbers{Scalar(number)} {}
  template <ComplexNumber T>
  NestedList(const T& number) : numbers{Scalar(number.real())}, imaginary_parts{number.imag()} {}
  NestedList(std::initializer_list<NestedList> rows);

  std::vector<Scalar> numbers;
  std::vector<double> imaginary_parts;  ///< Up to that of the last complex number.
  Shape shape;
};

}  // namespace detail

/// From a number or nested braces: `tensor({{1, 2}, {3, 4}})`. Reals give the default dtype, complex numbers its
/// complex form, and integers int64.
TENON_API Tensor tensor(const detail::NestedList& values, const TensorOptions& options = {});

template <std::same_as<std::vector<bool>> Bits>
Tensor tensor(const Bits& values, const Shape& shape = {-1}, const TensorOptions& options = {}) {
  const std::vector<std::uint8_t> bytes(values.begin(), values.end());
  return detail::from_host(bytes.data(), bytes.size(), bool_, shape, options);
}

/// A copy of a vector, span or array, whose element type gives the dtype. One size in `shape` may be -1. A matrix such
/// as Eigen's is read row by row, and any other range by its iterators, however their elements lie in memory.
template <detail::HostArray Range>
Tensor tensor(const Range& values, const Shape& shape = {-1}, const TensorOptions& options = {}) {
  using T = typename Range::value_type;
  if constexpr (detail::HostMatrix<Range>) {
    std::vector<T> copy;
    for (decltype(values.rows()) row = 0; row < values.rows(); ++row) {
      for (decltype(values.cols()) column = 0; column < values.cols(); ++column) copy.push_back(values(row, column));
    }
    return tensor(copy, shape, options);
  } else if constexpr (std::contiguous_iterator<decltype(values.begin())>) {
    return detail::from_host(values.data(), values.size(), dtype_of<T>, shape, options);
  } else {
    return tensor(std::vector<T>(values.begin(), values.end()), shape, options);
  }
}

/// A new tensor has the default dtype; `full` and `arange` follow the kind of their arguments.
TENON_API Tensor empty(const Shape& shape, const TensorOptions& options = {});
/// No two positions may share an element.
TENON_API Tensor empty_strided(const Shape& shape, const Strides& strides, const TensorOptions& options = {});
TENON_API Tensor zeros(const Shape& shape, const TensorOptions& options = {});
TENON_API Tensor ones(const Shape& shape, const TensorOptions& options = {});
TENON_API Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
template <detail::ComplexNumber T>
Tensor full(const Shape& shape, const T& value, const TensorOptions& options = {}) {
  const Tensor result =
      empty(shape, {options.dtype.value_or(detail::complex_dtype(get_default_dtype())), options.device});
  return options.requires_grad ? result.fill_(value).requires_grad_() : result.fill_(value);
}

/// With the shape of `x`, and by default its dtype and device.
TENON_API Tensor empty_like(const Tensor& x, const TensorOptions& options = {});
TENON_API Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
TENON_API Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
TENON_API Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options = {});

TENON_API Tensor arange(Scalar stop, const TensorOptions& options = {});
TENON_API Tensor arange(Scalar start, Scalar stop, const TensorOptions& options = {});
TENON_API Tensor arange(Scalar start, Scalar stop, Scalar step, const TensorOptions& options = {});
/// `count` evenly spaced values, both ends included.
TENON_API Tensor linspace(double start, double stop, std::int64_t count, const TensorOptions& options = {});
/// `base` to the power of each of those.
TENON_API Tensor logspace(double start, double stop, std::int64_t count, double base = 10,
                          const TensorOptions& options = {});
/// [2, count]: the rows and then the columns of the elements that `tril` or `triu` keeps, in order. Int64 by default.
TENON_API Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal = 0,
                              const TensorOptions& options = {});
TENON_API Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal = 0,
                              const TensorOptions& options = {});
TENON_API Tensor eye(std::int64_t size, const TensorOptions& options = {});
TENON_API Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options = {});
/// Int64, with a new last axis. With `classes` -1, it is read from the largest label, on the host.
TENON_API Tensor one_hot(const Tensor& labels, std::int64_t classes = -1);

}  // namespace tenon
