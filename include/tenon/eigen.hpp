#pragma once

// Views between tensors and Eigen's matrices, without a copy. Include it yourself; only it needs Eigen.

#include <tenon/from_blob.hpp>

#include <Eigen/Core>

namespace tenon {

/// A tensor over the elements of a matrix, array, map or block, which must outlive it. A type that is always a vector
/// gives one axis, and any other two. It is read-only if they are. Throws as `from_blob` does.
template <class Matrix>
Tensor from_eigen(Matrix&& matrix) {  // NOLINT(cppcoreguidelines-missing-std-forward)
  using Type = std::remove_cvref_t<Matrix>;
  static_assert((Type::Flags & Eigen::DirectAccessBit) != 0, "an expression has no elements; assign it to a matrix");
  static_assert(std::is_lvalue_reference_v<Matrix> || !std::is_base_of_v<Eigen::PlainObjectBase<Type>, Type>,
                "a temporary matrix would not outlive the tensor; copy it with tenon::tensor");
  if constexpr (Type::IsVectorAtCompileTime) {
    return from_blob(matrix.data(), {matrix.size()}, {.strides = Strides{matrix.innerStride()}});
  } else {
    return from_blob(matrix.data(), {matrix.rows(), matrix.cols()},
                     {.strides = Strides{matrix.rowStride(), matrix.colStride()}});
  }
}

/// A matrix of `T`, which may be const, with any strides.
template <class T>
using EigenView = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Eigen::MatrixX<std::remove_const_t<T>>,
                                                Eigen::MatrixX<std::remove_const_t<T>>>,
                             Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// A matrix over the elements of a tensor on the CPU, valid while any tensor shares them. One axis gives a column.
/// Throws as `data_ptr` does, `DeviceError` on another device, and `ShapeError` for another number of axes.
template <class T>
EigenView<T> to_eigen(const Tensor& x) {
  const Tensor matrix = x.dim() == 1 ? x.unsqueeze(1) : x;
  if (matrix.dim() != 2) throw ShapeError("to_eigen: shape " + to_string(x.shape()) + " is no matrix or vector");
  if (!matrix.is_cpu()) throw DeviceError("to_eigen: the tensor is not on the CPU; use cpu()");
  return {matrix.data_ptr<T>(), matrix.size(0), matrix.size(1), {matrix.stride(1), matrix.stride(0)}};
}

}  // namespace tenon
