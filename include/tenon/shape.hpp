#pragma once

// Shapes, strides, lists of axes and memory formats.

#include <tenon/detail/api.hpp>
#include <tenon/detail/small_vector.hpp>

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace tenon {
namespace detail {

/// Any integer, so that one pair of braces can mix `int` and `size_t` without narrowing.
struct Integer {
  template <std::integral T>
  constexpr Integer(T number) noexcept : value(static_cast<std::int64_t>(number)) {}
  constexpr explicit operator std::int64_t() const noexcept { return value; }
  std::int64_t value;
};

}  // namespace detail

/// A short list of 64-bit integers: the sizes of a tensor, outermost first.
class Shape : public detail::SmallVector<std::int64_t, 5> {
 public:
  Shape() noexcept {}  // NOLINT(modernize-use-equals-default): see SmallVector.
  [[gnu::always_inline]] Shape(std::initializer_list<detail::Integer> values) { append(values); }
  template <std::integral T>
  Shape(const std::vector<T>& values) {
    append(values);
  }

  std::vector<std::int64_t> vec() const { return {begin(), end()}; }
};

/// The distance between neighbours along each axis, in elements.
using Strides = Shape;

/// Axes of a tensor: one, or a list in braces. A negative axis counts from the last.
class Axes : public Shape {
 public:
  using Shape::Shape;
  Axes() = default;
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Axes(T axis) : Shape{axis} {}
};

/// A number for each spatial axis of an image, in braces, or one for them all.
class PerAxis : public Shape {
 public:
  using Shape::Shape;
  PerAxis() = default;
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  PerAxis(T number) : Shape{number} {}
};

/// How a tensor of shape [N, C, H, W] lies in memory: in that order, or with the channels of a pixel side by side.
enum class MemoryFormat : std::uint8_t { Contiguous, ChannelsLast };
inline constexpr MemoryFormat contiguous_format = MemoryFormat::Contiguous;
inline constexpr MemoryFormat channels_last = MemoryFormat::ChannelsLast;

/// Written as `[2, 3]`.
TENON_API std::string to_string(const Shape& shape);
TENON_API std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace tenon
