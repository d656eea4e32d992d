#pragma once

#include <tenon/detail/api.hpp>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace tenon {

enum class DType : std::uint8_t { Bool, UInt8, Int32, UInt32, Int64, Float16, BFloat16, Float32, Float64 };

inline constexpr DType bool_ = DType::Bool;
inline constexpr DType uint8 = DType::UInt8;
inline constexpr DType int32 = DType::Int32;
inline constexpr DType uint32 = DType::UInt32;
inline constexpr DType int64 = DType::Int64;
inline constexpr DType float16 = DType::Float16;
inline constexpr DType bfloat16 = DType::BFloat16;
inline constexpr DType float32 = DType::Float32;
inline constexpr DType float64 = DType::Float64;

constexpr bool is_floating_point(DType dtype) noexcept { return dtype >= float16 && dtype <= float64; }

/// Bytes in one element.
constexpr std::size_t element_size(DType dtype) noexcept {
  if (dtype == float32 || dtype == int32 || dtype == uint32) return 4;
  if (dtype == float64 || dtype == int64) return 8;
  return dtype == float16 || dtype == bfloat16 ? 2 : 1;
}

/// The smallest dtype that holds both, by PyTorch's table.
TENON_API DType promote_types(DType a, DType b) noexcept;

TENON_API std::string to_string(DType dtype);
TENON_API std::ostream& operator<<(std::ostream& out, DType dtype);

/// The C++ types whose bytes are those of a dtype.
template <class T>
concept Element = std::is_same_v<T, bool> || std::is_same_v<T, std::uint8_t> || std::is_same_v<T, float> ||
                  std::is_same_v<T, double> || (std::is_integral_v<T> && sizeof(T) == 4) ||
                  (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) == 8);

template <Element T>
inline constexpr DType dtype_of = [] {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if (sizeof(T) == 1) return std::is_same_v<T, bool> ? bool_ : uint8;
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
