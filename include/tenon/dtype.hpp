#pragma once

// Element types, their traits and promotion, and scalars.

#include <tenon/detail/api.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace tenon {

enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int32,
  UInt32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Int8,
  Int16,
  Float8E4M3FN,
  Float8E5M2,
  Complex64,
  Complex128
};

inline constexpr DType bool_ = DType::Bool;
inline constexpr DType uint8 = DType::UInt8;
inline constexpr DType int8 = DType::Int8;
inline constexpr DType int16 = DType::Int16;
inline constexpr DType int32 = DType::Int32;
inline constexpr DType uint32 = DType::UInt32;
inline constexpr DType int64 = DType::Int64;
inline constexpr DType float8_e4m3fn = DType::Float8E4M3FN;
inline constexpr DType float8_e5m2 = DType::Float8E5M2;
inline constexpr DType float16 = DType::Float16;
inline constexpr DType bfloat16 = DType::BFloat16;
inline constexpr DType float32 = DType::Float32;
inline constexpr DType float64 = DType::Float64;
inline constexpr DType complex64 = DType::Complex64;
inline constexpr DType complex128 = DType::Complex128;

namespace detail {

enum class DTypeClass : std::uint8_t { Bool, Unsigned, Signed, Floating, Complex };

struct DTypeTraits {
  DType dtype;
  const char* name;
  std::uint8_t bytes;
  DTypeClass category;
  int digits;        ///< Binary ones, without the sign.
  int max_exponent;  ///< All finite values lie below this power of two.
  bool has_infinity = category >= DTypeClass::Floating;
};

/// All that Tenon knows of a dtype, apart from its kernels and its names in files. Row i is for enumerator i.
inline constexpr std::array dtype_table{
    DTypeTraits{bool_, "bool", 1, DTypeClass::Bool, 1, 1},
    DTypeTraits{uint8, "uint8", 1, DTypeClass::Unsigned, 8, 8},
    DTypeTraits{int32, "int32", 4, DTypeClass::Signed, 31, 31},
    DTypeTraits{uint32, "uint32", 4, DTypeClass::Unsigned, 32, 32},
    DTypeTraits{int64, "int64", 8, DTypeClass::Signed, 63, 63},
    DTypeTraits{float16, "float16", 2, DTypeClass::Floating, 11, 16},
    DTypeTraits{bfloat16, "bfloat16", 2, DTypeClass::Floating, 8, 128},
    DTypeTraits{float32, "float32", 4, DTypeClass::Floating, 24, 128},
    DTypeTraits{float64, "float64", 8, DTypeClass::Floating, 53, 1024},
    DTypeTraits{int8, "int8", 1, DTypeClass::Signed, 7, 7},
    DTypeTraits{int16, "int16", 2, DTypeClass::Signed, 15, 15},
    DTypeTraits{float8_e4m3fn, "float8_e4m3fn", 1, DTypeClass::Floating, 4, 9, false},
    DTypeTraits{float8_e5m2, "float8_e5m2", 1, DTypeClass::Floating, 3, 16},
    DTypeTraits{complex64, "complex64", 8, DTypeClass::Complex, 24, 128},
    DTypeTraits{complex128, "complex128", 16, DTypeClass::Complex, 53, 1024},
};

constexpr const DTypeTraits& traits_of(DType dtype) noexcept { return dtype_table[static_cast<std::size_t>(dtype)]; }

/// Float16 or bfloat16.
constexpr bool is_half(DType dtype) noexcept {
  return traits_of(dtype).category == DTypeClass::Floating && traits_of(dtype).bytes == 2;
}

constexpr bool is_float8(DType dtype) noexcept {
  return traits_of(dtype).category == DTypeClass::Floating && traits_of(dtype).bytes == 1;
}

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// `std::complex` of float or double, and types like it. Naming that here would cost every program its header.
template <class T>
concept ComplexNumber =
    requires(const T& z) {
      { z.real() } -> std::same_as<typename T::value_type>;
      { z.imag() } -> std::same_as<typename T::value_type>;
    } && std::is_floating_point_v<typename T::value_type> && sizeof(T) == 2 * sizeof(typename T::value_type) &&
    sizeof(T) <= 16;

/// Floating or complex: it can have a gradient.
constexpr bool is_inexact(DType dtype) noexcept { return traits_of(dtype).category >= DTypeClass::Floating; }

/// That of a complex dtype's parts; any other stays.
constexpr DType real_dtype(DType dtype) noexcept {
  if (dtype == complex128) return float64;
  return dtype == complex64 ? float32 : dtype;
}
/// The complex dtype that a floating one is promoted to.
constexpr DType complex_dtype(DType dtype) noexcept { return real_dtype(dtype) == float64 ? complex128 : complex64; }

}  // namespace detail

constexpr bool is_floating_point(DType dtype) noexcept {
  return detail::traits_of(dtype).category == detail::DTypeClass::Floating;
}

constexpr bool is_complex(DType dtype) noexcept {
  return detail::traits_of(dtype).category == detail::DTypeClass::Complex;
}

/// Bytes in one element.
constexpr std::size_t element_size(DType dtype) noexcept { return detail::traits_of(dtype).bytes; }

/// The smallest dtype that holds both, by PyTorch's table.
TENON_API DType promote_types(DType a, DType b) noexcept;

/// Of new tensors and layers, and of what a real makes of integers. It holds for the whole process, and starts as
/// float32. Setting it throws `DTypeError` unless the dtype is floating and has 16 bits or more.
TENON_API DType get_default_dtype() noexcept;
TENON_API void set_default_dtype(DType dtype);

struct FloatInfo {
  int bits;
  double eps;  ///< From 1 to the next value.
  double max;
  double min;
  double tiny;  ///< The smallest normal value.
};
struct IntegerInfo {
  int bits;
  std::int64_t max;
  std::int64_t min;
};
/// Each throws `DTypeError` for a dtype of another kind. A complex dtype has the limits of its parts.
TENON_API FloatInfo finfo(DType dtype = get_default_dtype());
TENON_API IntegerInfo iinfo(DType dtype);

TENON_API std::string to_string(DType dtype);
TENON_API std::ostream& operator<<(std::ostream& out, DType dtype);

/// The C++ types whose bytes are those of a dtype.
template <class T>
concept Element = std::is_same_v<T, bool> || std::is_same_v<T, std::uint8_t> || std::is_same_v<T, float> ||
                  std::is_same_v<T, double> || (std::is_integral_v<T> && sizeof(T) == 4) ||
                  (std::is_integral_v<T> && std::is_signed_v<T> && !std::is_same_v<T, char> && sizeof(T) <= 8) ||
                  detail::ComplexNumber<T>;

template <Element T>
inline constexpr DType dtype_of = [] {
  if (detail::ComplexNumber<T>) return sizeof(T) == 8 ? complex64 : complex128;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if (std::is_same_v<T, bool>) return bool_;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if (sizeof(T) == 2) return int16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? int32 : uint32;
  return int64;
}();

/// A bool, an integer or a real number. Beside a tensor, only its kind takes part in promotion.
class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Scalar(T value) noexcept {
    if constexpr (std::is_floating_point_v<T>) {
      real_ = static_cast<double>(value);
    } else {
      integer_ = static_cast<std::int64_t>(value);
      dtype_ = std::is_same_v<T, bool> ? bool_ : int64;
    }
  }

  /// `bool_`, `int64` or `float64`.
  constexpr DType dtype() const noexcept { return dtype_; }

  template <class T>
  constexpr T to() const noexcept {
    return dtype_ == float64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = float64;
};

}  // namespace tenon
