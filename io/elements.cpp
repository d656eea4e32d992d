// Converts between the elements in files and those of tensors.

#include "io/elements.hpp"

#include "autograd/tensor_impl.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tenon::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written in the host's byte order");

/// The first row of a dtype is how it is written.
constexpr auto stored_types = std::to_array<StoredType>({
    {"BOOL", "b1", "bool", "BoolStorage", 1, bool_},
    {"U8", "u1", "uint8", "ByteStorage", 1, uint8},
    {"I32", "i4", "int32", "IntStorage", 4, int32},
    {"U32", "u4", "uint32", "", 4, uint32},
    {"I64", "i8", "int64", "LongStorage", 8, int64},
    {"F16", "f2", "float16", "HalfStorage", 2, float16},
    {"BF16", "", "bfloat16", "BFloat16Storage", 2, bfloat16},
    {"F32", "f4", "float32", "FloatStorage", 4, float32},
    {"F64", "f8", "float64", "DoubleStorage", 8, float64},
    {"I8", "i1", "int8", "CharStorage", 1, int8},
    {"I16", "i2", "int16", "ShortStorage", 2, int16},
    {"F8_E4M3", "", "float8_e4m3fn", "", 1, float8_e4m3fn},
    {"F8_E5M2", "", "float8_e5m2", "", 1, float8_e5m2},
    {"C64", "c8", "complex64", "ComplexFloatStorage", 8, complex64},
    {"C128", "c16", "complex128", "ComplexDoubleStorage", 16, complex128},
    {"U16", "u2", "uint16", "", 2, int32},
    {"U64", "u8", "uint64", "", 8, int64},
});

const StoredType* type_named(std::string_view name, std::string_view StoredType::* column) {
  const auto found = std::ranges::find(stored_types, name, column);
  return name.empty() || found == stored_types.end() ? nullptr : &*found;
}

/// In place: from the back, no element is overwritten before it is read.
void widen_to_int32(std::uint8_t* bytes, std::size_t count) {
  for (std::size_t i = count; i-- > 0;) {
    std::uint16_t narrow = 0;
    std::memcpy(&narrow, bytes + i * sizeof(narrow), sizeof(narrow));
    const std::int32_t wide = narrow;
    std::memcpy(bytes + i * sizeof(wide), &wide, sizeof(wide));
  }
}

}  // namespace

void decode_elements(const InputFile& file, const StoredType& type, bool big_endian, std::uint8_t* bytes,
                     std::size_t count) {
  const std::size_t width = type.bytes;
  if (big_endian) {
    const std::size_t part = is_complex(type.dtype) ? width / 2 : width;
    for (std::size_t at = 0; at < count * width; at += part) std::reverse(bytes + at, bytes + at + part);
  }
  const std::string_view name = type.safetensors_name;
  if (name == "BOOL") {
    // Kernels count on a bool being 0 or 1.
    std::transform(bytes, bytes + count, bytes, [](std::uint8_t byte) { return byte != 0; });
  } else if (name == "U16") {
    widen_to_int32(bytes, count);
  } else if (name == "U64") {
    for (std::size_t i = 0; i < count; ++i) {
      if (bytes[i * width + 7] >= 0x80) file.refuse("has a uint64 of 2^63 or more, which no dtype holds exactly");
    }
  }
}

const StoredType* safetensors_type(std::string_view name) noexcept {
  return type_named(name, &StoredType::safetensors_name);
}

const StoredType* npy_type(std::string_view name) noexcept { return type_named(name, &StoredType::npy_name); }

const StoredType* torch_type(std::string_view name) noexcept { return type_named(name, &StoredType::torch_name); }

const StoredType* torch_storage_type(std::string_view name) noexcept {
  return type_named(name, &StoredType::torch_storage);
}

const StoredType& stored_type(DType dtype) noexcept {
  return *std::ranges::find(stored_types, dtype, &StoredType::dtype);
}

std::uint64_t stored_count(const InputFile& file, std::string_view owner, const Shape& shape) {
  try {
    return checked_count(std::string(owner).c_str(), shape);
  } catch (const ShapeError& error) {
    file.refuse("has an impossible {}", error.what());
  }
}

Tensor as_stored(const Tensor& x) {
  if (view_of(x).device()->is_host() && x.is_contiguous()) return x;
  View copy = current_session().allocate(host_device(), x.shape(), x.dtype());
  copy_elements(copy, view_of(x));
  return make_tensor(std::move(copy));
}

std::string_view stored_bytes(const Tensor& stored) {
  const View& view = view_of(stored);
  if (view.numel() == 0) return {};
  return {view.word().pointer<const char>(), view.numel() * element_size(view.dtype)};
}

}  // namespace tenon::detail
