#pragma once

// Formatting messages, and throwing Tenon's errors.

#include <tenon/dtype.hpp>
#include <tenon/error.hpp>
#include <tenon/shape.hpp>

#include <fmt/format.h>

#include <string>
#include <type_traits>

namespace tenon::detail {

template <class T>
inline constexpr bool has_own_text = std::is_base_of_v<Shape, T> || std::is_same_v<T, DType>;

template <class T>
using Printable = std::conditional_t<has_own_text<T>, std::string, const T&>;

template <class T>
Printable<T> printable(const T& value) {
  if constexpr (has_own_text<T>) {
    return to_string(value);
  } else {
    return value;  // Used within one full expression.
  }
}

/// `fmt::format` that also takes shapes and dtypes.
template <class... Args>
std::string text(fmt::format_string<Printable<Args>...> pattern, const Args&... args) {
  return fmt::format(pattern, printable(args)...);
}

template <class Exception, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Printable<Args>...> pattern, const Args&... args) {
  throw Exception(fmt::format(pattern, printable(args)...));
}

/// Only an index check can report a fault without waiting for the device. So any other value is checked as index -1
/// of 1, by an op whose name is the whole message, such as `bernoulli: a probability lies outside [0, 1]`. A message
/// that ends in a space is completed with a number n, which is checked as index -1 - n.
[[noreturn]] void fail_index(std::string_view op, std::int64_t index, std::int64_t size);

/// `3.1 GiB`, `12 B`.
std::string byte_text(std::size_t bytes);

}  // namespace tenon::detail
