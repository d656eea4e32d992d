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
    {"BOOL", "b1", 1, bool_},
    {"U8", "u1", 1, uint8},
    {"I32", "i4", 4, int32},
    {"U32", "u4", 4, uint32},
    {"I64", "i8", 8, int64},
    {"F16", "f2", 2, float16},
    {"BF16", "", 2, bfloat16},
    {"F32", "f4", 4, float32},
    {"F64", "f8", 8, float64},
    {"I8", "i1", 1, int8},
    {"I16", "i2", 2, int16},
    {"F8_E4M3", "", 1, float8_e4m3fn},
    {"F8_E5M2", "", 1, float8_e5m2},
    {"U16", "u2", 2, int32},
    {"U64", "u8", 8, int64},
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

/// Turns `count` stored elements into those of their dtype, for which `bytes` has room.
void decode_elements(const InputFile& file, const StoredArray& array, std::uint8_t* bytes, std::size_t count) {
  const std::size_t width = array.type->bytes;
  if (array.big_endian) {
    for (std::size_t i = 0; i < count; ++i) std::reverse(bytes + i * width, bytes + (i + 1) * width);
  }
  const std::string_view name = array.type->safetensors_name;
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

}  // namespace

const StoredType* safetensors_type(std::string_view name) noexcept {
  return type_named(name, &StoredType::safetensors_name);
}

const StoredType* npy_type(std::string_view name) noexcept { return type_named(name, &StoredType::npy_name); }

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

Tensor read_array(const InputFile& file, const StoredArray& array) {
  const std::size_t count = element_count(array.shape);
  file.require(array.offset, count * array.type->bytes, "elements");
  const Unrecorded at_once;
  View view = current_session().allocate(host_device(), array.shape, array.type->dtype);
  if (count == 0) return make_tensor(std::move(view));

  auto* bytes = reinterpret_cast<std::uint8_t*>(view.word().pointer());
  file.read_into(bytes, array.offset, count * array.type->bytes);
  decode_elements(file, array, bytes, count);
  if (array.column_major) {
    std::int64_t stride = 1;
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
      view.strides[axis] = stride;
      stride *= view.shape[axis];
    }
    view = copied(view, view.dtype);
  }
  return make_tensor(std::move(view));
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
