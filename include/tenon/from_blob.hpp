#pragma once

// Your own memory as a tensor.

#include <tenon/error.hpp>
#include <tenon/tensor.hpp>

#include <functional>
#include <optional>

namespace tenon {

struct BlobOptions {
  std::optional<Strides> strides{};  ///< In elements. By default, contiguous.
  std::optional<DType> dtype{};      ///< Needed unless the pointer's type tells it.
  std::optional<Device> device{};    ///< Where the memory is. By default, the CPU.
  /// Called once with the pointer, when no tensor shares the memory and no queued kernel uses it.
  std::function<void(void*)> deleter{};
  bool requires_grad = false;
};

namespace detail {

struct Blob {
  const void* data = nullptr;
  std::optional<DType> pointee{};
  bool is_read_only = false;
  bool is_counted = false;  ///< The deleter only drops one of several references to the memory.
};

TENON_API Tensor wrap_memory(const char* op, const Blob& blob, const Shape& shape, const BlobOptions& options);

}  // namespace detail

/// A tensor over memory of the host program, without a copy; read-only if `T` is const. Throws `ValueError` for a null
/// or misaligned address, or strides that are negative or make rows overlap, and `CompileError` inside a frozen step.
/// If it throws, the deleter is not called. docs/embedding.md has the rules for memory that is wrapped twice.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  detail::Blob blob{data, std::nullopt, std::is_const_v<T>};
  if constexpr (!std::is_void_v<T>) {
    if constexpr (Element<std::remove_const_t<T>>) blob.pointee = dtype_of<std::remove_const_t<T>>;
  }
  return detail::wrap_memory("from_blob", blob, shape, options);
}

}  // namespace tenon
