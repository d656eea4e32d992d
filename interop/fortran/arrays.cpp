// Passes Fortran's arrays to the C API. Only their C descriptors tell the strides of an array of any rank.

#include <tenon/tenon.h>

// GNU Fortran's header has C's name for it.
#define _Bool bool  // NOLINT(bugprone-reserved-identifier)
#include <ISO_Fortran_binding.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <string>

namespace tenon::fortran {

struct FortranType {
  CFI_type_t type;
  tenon_dtype dtype;
};

constexpr auto fortran_types = std::to_array<FortranType>({
    {CFI_type_Bool, TENON_BOOL},
    {CFI_type_int8_t, TENON_INT8},
    {CFI_type_int16_t, TENON_INT16},
    {CFI_type_int32_t, TENON_INT32},
    {CFI_type_int64_t, TENON_INT64},
    {CFI_type_float, TENON_FLOAT32},
    {CFI_type_double, TENON_FLOAT64},
    {CFI_type_float_Complex, TENON_COMPLEX64},
    {CFI_type_double_Complex, TENON_COMPLEX128},
});

/// `c_array` of tenon_c.f90.
struct FortranArray {
  static constexpr int max_rank = 15;

  char* first;
  tenon_status status;  ///< With its message set, if the array cannot be used.
  tenon_dtype dtype;
  int rank;
  std::int64_t element_bytes;
  std::int64_t count;
  std::array<std::int64_t, max_rank> shape;
  std::array<std::int64_t, max_rank> byte_strides;

  FortranArray reversed_if(bool reversed) const {
    FortranArray array = *this;
    if (!reversed) return array;
    std::reverse(array.shape.begin(), array.shape.begin() + rank);
    std::reverse(array.byte_strides.begin(), array.byte_strides.begin() + rank);
    return array;
  }

  /// Calls `visit` with the address of each element, in the tensor's row-major order.
  template <class Visit>
  void for_each(const Visit& visit, int axis, char* at) const {
    if (axis == rank) return visit(at);
    for (std::int64_t i = 0; i < shape[axis]; ++i) for_each(visit, axis + 1, at + i * byte_strides[axis]);
  }

  /// Room for the elements side by side; null without memory.
  std::unique_ptr<char, void (*)(void*)> new_buffer() const {
    return {static_cast<char*>(std::malloc(count * element_bytes + 1)), std::free};
  }
};

FortranArray refused_array(tenon_status status, const char* message) { return {.status = tenon_fail(status, message)}; }

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return '(' + sizes + ')';
}

tenon_status no_room_for_array() {
  return tenon_fail(TENON_OUT_OF_MEMORY, "there is no memory for a copy of the array");
}

tenon_status shapes_differ(std::span<const std::int64_t> tensor, std::span<const std::int64_t> array, bool reversed) {
  try {
    const std::string message = "tenon_tensor_read: the tensor has shape " + shape_text(tensor) + ", but the array" +
                                (reversed ? ", reversed," : "") + " has " + shape_text(array);
    return tenon_fail(TENON_SHAPE_ERROR, message.c_str());
  } catch (const std::bad_alloc&) {
    return tenon_fail(TENON_SHAPE_ERROR, "tenon_tensor_read: the shapes differ");
  }
}

extern "C" {

FortranArray tenon_fortran_no_array() { return refused_array(TENON_VALUE_ERROR, "the array is not allocated"); }

FortranArray tenon_fortran_array(const CFI_cdesc_t* descriptor) {
  const auto type = std::ranges::find(fortran_types, descriptor->type, &FortranType::type);
  if (type == fortran_types.end()) {
    return refused_array(TENON_DTYPE_ERROR, "no dtype has the array's type; use numbers or logical(c_bool)");
  }
  FortranArray array{.first = static_cast<char*>(descriptor->base_addr),
                     .dtype = type->dtype,
                     .rank = static_cast<unsigned char>(descriptor->rank),
                     .element_bytes = static_cast<std::int64_t>(descriptor->elem_len),
                     .count = 1};
  if (array.rank > FortranArray::max_rank) return refused_array(TENON_SHAPE_ERROR, "the array has more than 15 axes");
  for (int axis = 0; axis < array.rank; ++axis) {
    const CFI_dim_t& dimension = descriptor->dim[axis];
    if (dimension.extent == -1 && axis == array.rank - 1) {
      return refused_array(TENON_SHAPE_ERROR, "the array has an assumed size; pass a section, as in a(:, 1:n)");
    }
    // Some compilers give an empty section a negative extent.
    array.shape[axis] = std::max<std::int64_t>(dimension.extent, 0);
    array.byte_strides[axis] = dimension.sm;
    array.count *= array.shape[axis];
  }
  return array.first == nullptr && array.count > 0 ? tenon_fortran_no_array() : array;
}

tenon_status tenon_fortran_wrap(const FortranArray* described, bool reversed, tenon_tensor** tensor) {
  const FortranArray array = described->reversed_if(reversed);
  if (array.status != TENON_OK) return array.status;
  std::array<std::int64_t, FortranArray::max_rank> strides{};
  for (int axis = 0; axis < array.rank; ++axis) {
    const std::int64_t bytes = array.byte_strides[axis];
    if (array.count > 0 && array.shape[axis] > 1 && (bytes < 0 || bytes % array.element_bytes != 0)) {
      return tenon_fail(TENON_VALUE_ERROR,
                        "tenon_tensor_wrap: the section runs backwards, or steps by part of an element; copy it with "
                        "tenon_tensor_create");
    }
    strides[axis] = bytes / array.element_bytes;
  }
  return tenon_tensor_wrap(array.first, array.dtype, array.rank, array.shape.data(), strides.data(), nullptr, tensor);
}

tenon_status tenon_fortran_create(const CFI_cdesc_t* descriptor, bool reversed, tenon_tensor** tensor) {
  const FortranArray array = tenon_fortran_array(descriptor).reversed_if(reversed);
  if (array.status != TENON_OK) return array.status;
  const auto buffer = array.new_buffer();
  if (!buffer) return no_room_for_array();
  char* next = buffer.get();
  array.for_each([&](const char* element) { next = std::copy_n(element, array.element_bytes, next); }, 0, array.first);
  return tenon_tensor_create(buffer.get(), array.dtype, array.rank, array.shape.data(), tensor);
}

tenon_status tenon_fortran_read(const tenon_tensor* tensor, const CFI_cdesc_t* descriptor, bool reversed) {
  const FortranArray array = tenon_fortran_array(descriptor).reversed_if(reversed);
  tenon_tensor_info info;
  if (array.status != TENON_OK) return array.status;
  if (const tenon_status status = tenon_tensor_describe(tensor, &info); status != TENON_OK) return status;
  const std::span<const std::int64_t> given(array.shape.data(), array.rank);
  const std::span<const std::int64_t> needed(info.shape, info.rank);
  if (!std::ranges::equal(given, needed) && !(array.rank == 0 && info.count == 1)) {
    return shapes_differ(needed, given, reversed);
  }
  const auto buffer = array.new_buffer();
  if (!buffer) return no_room_for_array();
  const tenon_status status = tenon_tensor_read(tensor, array.dtype, array.count, buffer.get());
  if (status != TENON_OK) return status;
  const char* next = buffer.get();
  const auto place = [&](char* element) {
    std::memcpy(element, next, array.element_bytes);
    next += array.element_bytes;
  };
  array.for_each(place, 0, array.first);
  return TENON_OK;
}
}

}  // namespace tenon::fortran
