#pragma once

// A map transposes through tiles, but a program with reductions has no freedom to: of two large operands that lie along
// different axes, it reaches one an element at a time.

#include "kernels/ir/loop_nest.hpp"

#include <bit>
#include <optional>

namespace tenon::detail {

/// So many elements fit any cache.
inline constexpr std::int64_t small_to_cross = 1 << 18;

/// The axis along which a large operand that repeats no element lies in memory.
template <class Strided>
std::optional<std::size_t> axis_along_memory(const Strided& x, const Shape& domain,
                                             std::int64_t small = small_to_cross) {
  if (x.source != Source::Memory || x.table || x.shape != domain || element_count(domain) <= small) return {};
  std::optional<std::size_t> found;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] == 1) continue;
    if (x.strides[axis] == 0) return {};
    if (x.strides[axis] == 1) found = axis;
  }
  return found;
}

/// All along which one of the operands lies.
template <class Operands>
AxisMask axes_along_memory(const Operands& operands, const Shape& domain, std::int64_t small = small_to_cross) {
  AxisMask axes = 0;
  for (const auto& x : operands) {
    if (const std::optional<std::size_t> axis = axis_along_memory(x, domain, small)) axes |= axis_bit(*axis);
  }
  return axes;
}

/// For a step or an op.
template <class Work>
AxisMask axes_along_memory(const Work& work, std::int64_t small = small_to_cross) {
  return axes_along_memory(work.inputs, work.shape, small) | axes_along_memory(work.outputs, work.shape, small);
}

/// The last axis along which one of its operands lies, if others lie along another.
template <class Work>
std::optional<std::size_t> axis_of_crosswise(const Work& work, std::int64_t small = small_to_cross) {
  const AxisMask axes = axes_along_memory(work, small);
  if (work.kind == OpKind::Map || std::popcount(axes) < 2) return {};
  return std::bit_width(axes) - 1;
}

}  // namespace tenon::detail
