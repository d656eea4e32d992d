// Type promotion, and the names and limits of dtypes, all from the table of their traits.

#include <tenon/dtype.hpp>

#include "core/fail.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>

namespace tenon {
namespace {

using detail::dtype_table;
using detail::DTypeClass;
using detail::DTypeTraits;

static_assert(std::ranges::all_of(dtype_table,
                                  [](const DTypeTraits& row) { return &detail::traits_of(row.dtype) == &row; }),
              "the rows must be in the order of the enumerators");

/// As in PyTorch, any floating dtype counts as holding every integer one.
bool holds(const DTypeTraits& wide, const DTypeTraits& narrow) {
  const bool is_floating = wide.category == DTypeClass::Floating;
  if (is_floating != (narrow.category == DTypeClass::Floating)) return is_floating;
  if (narrow.category == DTypeClass::Signed && wide.category != DTypeClass::Signed) return false;
  return wide.digits >= narrow.digits && wide.max_exponent >= narrow.max_exponent;
}

}  // namespace

DType promote_types(DType a, DType b) noexcept {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b))
    return detail::complex_dtype(promote_types(detail::real_dtype(a), detail::real_dtype(b)));
  const DTypeTraits& first = detail::traits_of(a);
  const DTypeTraits& second = detail::traits_of(b);
  if (holds(first, second)) return a;
  if (holds(second, first)) return b;
  DType smallest = is_floating_point(a) ? float64 : int64;
  for (const DTypeTraits& row : dtype_table) {
    if (is_complex(row.dtype)) continue;
    const bool serves = is_floating_point(row.dtype) == is_floating_point(a) && holds(row, first) && holds(row, second);
    if (serves && row.bytes < element_size(smallest)) smallest = row.dtype;
  }
  return smallest;
}

FloatInfo finfo(DType dtype) {
  if (!detail::is_inexact(dtype)) detail::fail<DTypeError>("finfo: {} is not floating; use iinfo", dtype);
  const DTypeTraits& row = detail::traits_of(detail::real_dtype(dtype));
  // Without infinities the top exponent holds numbers too, and NaN takes its last value.
  const int lost = row.has_infinity ? 1 : 2;
  const double eps = std::ldexp(1.0, 1 - row.digits);
  const double max = std::ldexp(2 - lost * eps, row.max_exponent - 1);
  return {8 * row.bytes, eps, max, -max, std::ldexp(1.0, 1 + lost - row.max_exponent)};
}

IntegerInfo iinfo(DType dtype) {
  if (detail::is_inexact(dtype) || dtype == bool_) detail::fail<DTypeError>("iinfo: {} is no integer dtype", dtype);
  const DTypeTraits& row = detail::traits_of(dtype);
  const auto max = static_cast<std::int64_t>((std::uint64_t{1} << row.digits) - 1);
  return {8 * row.bytes, max, row.category == DTypeClass::Signed ? -max - 1 : 0};
}

std::string to_string(DType dtype) { return dtype_table.at(static_cast<std::size_t>(dtype)).name; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace tenon
