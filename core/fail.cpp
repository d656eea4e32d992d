// Byte counts as text, for messages.

#include "core/fail.hpp"

#include <array>

namespace tenon::detail {

void fail_index(std::string_view op, std::int64_t index, std::int64_t size) {
  if (op.ends_with(' ')) fail<IndexError>("{}{}", op, -1 - index);
  if (index == -1 && size == 1 && op.find(": ") != std::string_view::npos) fail<IndexError>("{}", op);
  fail<IndexError>("{}: index {} is out of range for size {}", op, index, size);
}

std::string byte_text(std::size_t bytes) {
  if (bytes < 1024) return text("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return text("{:.1f} {}", amount, units.at(unit));
}

}  // namespace tenon::detail
