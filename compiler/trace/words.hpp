#pragma once

// How a piece writes a launch.

#include "runtime/view.hpp"

#include <bit>

namespace tenon::detail {

/// In the structure, followed by one `OperandWord` for each operand. In the sizes, a launch has its shape, and then
/// each operand's offset, shape and strides.
struct LaunchWord {
  std::uint32_t type;
  std::uint32_t inputs : 12;
  std::uint32_t outputs : 12;
  std::uint32_t rank : 8;
};

struct OperandWord {
  std::int32_t buffer;
  std::uint8_t rank;
  Source source;
  DType dtype;
  bool is_on_host;

  /// As `bit_cast`, for which GCC would insert one byte at a time.
  std::int64_t packed() const noexcept {
    static_assert(std::endian::native == std::endian::little);
    const std::uint32_t bytes = rank | static_cast<std::uint32_t>(source) << 8U |
                                static_cast<std::uint32_t>(dtype) << 16U |
                                static_cast<std::uint32_t>(is_on_host) << 24U;
    return static_cast<std::int64_t>(std::uint64_t{bytes} << 32U | static_cast<std::uint32_t>(buffer));
  }
};

}  // namespace tenon::detail
