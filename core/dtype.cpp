#include <tenon/dtype.hpp>

#include <algorithm>
#include <array>
#include <ostream>

namespace tenon {

DType promote_types(DType a, DType b) noexcept {
  // The enumerators are in order of promotion, but for the two pairs in which neither holds the other.
  const auto [low, high] = std::minmax(a, b);
  if (low == float16 && high == bfloat16) return float32;
  if (low == int32 && high == uint32) return int64;
  return high;
}

std::string to_string(DType dtype) {
  constexpr std::array names{"bool", "uint8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace tenon
