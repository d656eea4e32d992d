#pragma once

// The elements of tensors, as safetensors and .npy files both store them.

#include "io/input_file.hpp"
#include "io/output_file.hpp"

#include <tenon/tensor.hpp>

namespace tenon::detail {

struct StoredType {
  std::string_view safetensors_name;
  std::string_view npy_name;  ///< Without the byte order; empty if NumPy has no such type.
  std::size_t bytes;
  DType dtype;  ///< What it is read as, which may be wider.
};

/// Null for a name that no dtype can hold.
const StoredType* safetensors_type(std::string_view name) noexcept;
const StoredType* npy_type(std::string_view name) noexcept;
const StoredType& stored_type(DType dtype) noexcept;

/// The number of elements; refuses a shape with too many axes, or whose bytes overflow. `owner` is what has the shape.
std::uint64_t stored_count(const InputFile& file, std::string_view owner, const Shape& shape);

struct StoredArray {
  const StoredType* type = nullptr;
  Shape shape{};
  std::uint64_t offset = 0;
  bool big_endian = false;
  bool column_major = false;
};

/// A contiguous tensor on the CPU. The shape must have passed `stored_count`.
Tensor read_array(const InputFile& file, const StoredArray& array);
/// Contiguous and on the CPU, so that its bytes are those of a file: row-major and little-endian.
Tensor as_stored(const Tensor& x);
/// Of a tensor from `as_stored` or `read_array`.
std::string_view stored_bytes(const Tensor& stored);
inline void write_array(OutputFile& file, const Tensor& x) { file.write(stored_bytes(as_stored(x))); }

}  // namespace tenon::detail
