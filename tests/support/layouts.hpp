#pragma once

// The memory layouts that every op is tested in.

#include "tests/support/array.hpp"

namespace tenon::test {

enum class Layout : std::uint8_t {
  Contiguous,
  Transposed,  ///< Stored with the axes reversed.
  Sliced,      ///< Every other element along each axis, from the second; the gaps hold a wrong value.
  Broadcast,   ///< Stride 0 along the first axis.
};

inline constexpr std::array all_layouts{Layout::Contiguous, Layout::Transposed, Layout::Sliced, Layout::Broadcast};

const char* name_of(Layout layout);
/// `x` itself, except that `Broadcast` repeats its first slab.
Array representable(const Array& x, Layout layout);
/// A tensor on the current device that holds `representable(x, layout)`.
Tensor lay_out(const Array& x, DType dtype, Layout layout);

}  // namespace tenon::test
