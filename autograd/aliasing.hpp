#pragma once

// How gradients follow views, and writes through them.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"

namespace tenon::detail {

/// A tensor over some of the elements of `x`, which knows its base but has no history yet.
Tensor alias(const Tensor& x, View&& view);

/// A view that shows each element of `x`; `rule` maps its gradient to that of `x`.
template <class Rule>
Tensor rearranged(const char* op, const Tensor& x, View&& view, Rule rule) {
  return taped(alias(x, std::move(view)), op, x, std::move(rule));
}

/// The rule of a view that has only changed the shape.
inline auto reshaping_to(const Shape& before) {
  return RuleWith([](const Tensor& grad, const Shape& shape) { return reshaped(grad, shape); }, before);
}

/// Puts `view`, the `region` of `x`, on the tape.
void tape_part(const char* op, const Tensor& view, const Tensor& x, Region region);

/// A view of some elements of `x`, which `cut` takes from any view of that shape.
template <class Cut>
Tensor part(const char* op, const Tensor& x, const Cut& cut) {
  Tensor view = alias(x, cut(view_of(x)));
  if (!is_taped({x})) return view;
  const MemoryFormat format = format_of(x.shape(), x.strides());
  tape_part(op, view, x, {cut(View::positions(x.shape(), format_strides(x.shape(), format))), format});
  return view;
}

/// The elements of dense `whole` at the positions in `region`.
View at_positions(const View& whole, const View& region);

/// Zeros of `shape`, with `values` added in `region`.
Tensor placed(const Tensor& values, const Region& region, const Shape& shape);

/// Rebuilds the history of a view whose base has been written to, or has begun to require gradients.
void refresh_history(TensorImpl& view);

/// Throws unless `op` may write to `x`.
void check_writable(const char* op, const Tensor& x);

/// Whether the gradient of what a write replaces is zero, or flows through the new value already.
enum class OldValue : std::uint8_t { Discarded, Consumed };

/// Copies `value`, which broadcasts to `x`, into it, and rewrites its history and its base's.
void assign(const char* op, const Tensor& x, const Tensor& value, OldValue old_value);

}  // namespace tenon::detail
