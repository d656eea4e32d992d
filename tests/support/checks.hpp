#pragma once

// Checks of values and errors.

#include <tenon/error.hpp>

#include "tests/support/array.hpp"

#include <optional>
#include <source_location>
#include <string>
#include <typeinfo>

namespace tenon::test {

/// An element may be off by `absolute + relative * |expected|`. NaN matches only NaN, and infinity only itself.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

inline constexpr Tolerance exact{};
constexpr Tolerance within(double error) { return {error, error}; }
/// A few roundings of a floating dtype, which is the default below; exact for the others.
Tolerance tolerance_of(DType dtype);

using Where = std::source_location;

/// Compares shapes too, and reports the first element that differs.
void check_close(const Array& actual, const Array& expected, Tolerance tolerance, Where where = Where::current());
void check_close(const Tensor& actual, const Array& expected, std::optional<Tolerance> tolerance = {},
                 Where where = Where::current());
void check_close(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {},
                 Where where = Where::current());
/// In place of `BOOST_CHECK_CLOSE`, whose templates in Boost 1.74 a new Clang rejects.
inline void check_near(double actual, double expected, double relative, Where where = Where::current()) {
  check_close(Array{{}, {actual}}, Array{{}, {expected}}, {.relative = relative}, where);
}
/// The elements in row-major order, whatever the shape.
void check_values(const Tensor& actual, const Line& expected, std::optional<Tolerance> tolerance = {},
                  Where where = Where::current());

using Words = std::vector<std::string>;

void check_mentions(const std::string& text, const Words& words, Where where = Where::current());
void check_throws(const std::type_info& type, const std::function<void()>& action, const Words& words,
                  Where where = Where::current());

/// A float64 tensor that requires gradients.
Tensor leaf(const Line& values, const Shape& shape = {-1});

}  // namespace tenon::test

/// `expression` must throw exactly `Type`, with each of the remaining arguments in its message.
#define TENON_CHECK_THROWS(Type, expression, ...) \
  ::tenon::test::check_throws(typeid(Type), [&] { static_cast<void>(expression); }, {__VA_ARGS__})
