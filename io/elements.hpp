#pragma once

// The elements of tensors, as files store them.

#include "io/input_file.hpp"
#include "io/output_file.hpp"

#include <tenon/tensor.hpp>

namespace tenon::detail {

struct StoredType {
  std::string_view safetensors_name;
  std::string_view npy_name;  ///< Without the byte order; empty if NumPy has no such type.
  std::string_view torch_name;
  std::string_view torch_storage;  ///< Empty for PyTorch's newer dtypes, whose storages have no type.
  std::size_t bytes;
  DType dtype;  ///< What it is read as, which may be wider.
};

/// Null for a name that no dtype can hold.
const StoredType* safetensors_type(std::string_view name) noexcept;
const StoredType* npy_type(std::string_view name) noexcept;
const StoredType* torch_type(std::string_view name) noexcept;
const StoredType* torch_storage_type(std::string_view name) noexcept;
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

/// Turns `count` stored elements into those of their dtype, for which `bytes` has room.
void decode_elements(const InputFile& file, const StoredType& type, bool big_endian, std::uint8_t* bytes,
                     std::size_t count);
/// Contiguous and on the CPU, so that its bytes are those of a file: row-major and little-endian.
Tensor as_stored(const Tensor& x);
/// Of a tensor that is contiguous and on the CPU.
std::string_view stored_bytes(const Tensor& stored);
inline void write_array(OutputFile& file, const Tensor& x) { file.write(stored_bytes(as_stored(x))); }

}  // namespace tenon::detail
