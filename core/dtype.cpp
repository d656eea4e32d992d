// Type promotion and the names of dtypes, both from the table of their traits.

#include <tenon/dtype.hpp>

#include <algorithm>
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
  const DTypeTraits& first = detail::traits_of(a);
  const DTypeTraits& second = detail::traits_of(b);
  if (a == b || holds(first, second)) return a;
  if (holds(second, first)) return b;
  DType smallest = is_floating_point(a) ? float64 : int64;
  for (const DTypeTraits& row : dtype_table) {
    const bool serves = is_floating_point(row.dtype) == is_floating_point(a) && holds(row, first) && holds(row, second);
    if (serves && row.bytes < element_size(smallest)) smallest = row.dtype;
  }
  return smallest;
}

std::string to_string(DType dtype) { return dtype_table.at(static_cast<std::size_t>(dtype)).name; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace tenon
