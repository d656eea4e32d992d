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
};

}  // namespace tenon::detail
