// Copies a tensor into each of the tested layouts.

#include "tests/support/layouts.hpp"

namespace tenon::test {
namespace {

Tensor transposed(const Array& x, DType dtype) {
  Axes reversed;
  for (int64_t axis = std::ssize(x.shape); axis-- > 0;) reversed.push_back(axis);
  return to_tensor(permuted(x, reversed), dtype).permute(reversed);
}

Tensor sliced(const Array& x, DType dtype) {
  const auto spread = [](Position at) {
    for (int64_t& coordinate : at) coordinate = 2 * coordinate + 1;
    return at;
  };
  Array base = filled(spread(x.shape), is_floating_point(dtype) ? nan : 99);
  for_each_position(x.shape, [&](const Position& at) { base.values[base.offset(spread(at))] = x.at(at); });
  Tensor view = to_tensor(base, dtype);
  for (int64_t axis = 0; axis < view.dim(); ++axis) view = view.slice(axis, 1, {}, 2);
  return view;
}

Array first_slab(const Array& x) { return x.shape.empty() || x.values.empty() ? x : stepped(x, 0, 0, 1); }

}  // namespace

const char* name_of(Layout layout) {
  return std::array{"contiguous", "transposed", "sliced", "broadcast"}.at(static_cast<std::size_t>(layout));
}

Array representable(const Array& x, Layout layout) {
  return layout == Layout::Broadcast ? expanded(first_slab(x), x.shape) : x;
}

Tensor lay_out(const Array& x, DType dtype, Layout layout) {
  switch (layout) {
    case Layout::Transposed: return transposed(x, dtype);
    case Layout::Sliced: return sliced(x, dtype);
    case Layout::Broadcast: return to_tensor(first_slab(x), dtype).expand(x.shape);
    default: return to_tensor(x, dtype);
  }
}

}  // namespace tenon::test
