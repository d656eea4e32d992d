// Ops that copy elements into a new arrangement.

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/images.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

std::int64_t checked_sum(const char* op, std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail<ShapeError>("{}: the size {} + {} overflows 64 bits", op, a, b);
  return sum;
}

Tensor joined(const char* op, const TensorList& pieces, std::size_t axis, DType dtype,
              MemoryFormat format = contiguous_format) {
  Shape shape = pieces[0].shape();
  shape[axis] = 0;
  Shape starts;
  ViewList views;
  for (const Tensor& piece : pieces) {
    starts.push_back(shape[axis]);
    shape[axis] = checked_sum(op, shape[axis], piece.shape()[axis]);
    views.push_back(&view_of(piece));
  }
  checked_count(op, shape);
  const Route route(views);
  Tensor result = make_tensor(route.allocate(shape, format_strides(shape, format), dtype));
  View place = view_of(result);
  for (std::size_t i = 0; i < views.size(); ++i) {
    place.shape[axis] = views[i]->shape[axis];
    place.offset = starts[i] * place.strides[axis];
    route.run(copy_launch(place, *views[i], op));
  }
  if (const Operands operands = borrow(pieces); is_taped(operands)) {
    const auto rule = [](Backward& pass, const Shape& firsts, std::int64_t along) {
      for (std::size_t i = 0; i < firsts.size(); ++i) {
        if (pass.needs[i]) pass.gradients[i] = pass.grad().narrow(along, firsts[i], pass.node.edges[i].shape[along]);
      }
    };
    tape(result, op, operands, RuleWith(rule, starts, static_cast<std::int64_t>(axis)));
  }
  return result;
}

DType common_dtype(const char* op, const TensorList& tensors) {
  if (tensors.empty()) fail<ValueError>("{}: there are no tensors", op);
  DType dtype = tensors[0].dtype();
  for (const Tensor& x : tensors) dtype = promote_types(dtype, x.dtype());
  return dtype;
}

/// `x` at `starts` inside a tensor of `shape` that is otherwise `value`.
Tensor surrounded(const Tensor& x, const Shape& shape, const Shape& starts, Scalar value) {
  const View whole = filled(*view_of(x).device(), shape, format_strides(shape, format_of(x)), value, x.dtype());
  View inside = whole;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) inside = inside.sliced(axis, starts[axis], x.shape()[axis]);
  copy_elements(inside, view_of(x), "pad");
  const auto rule = [](Tensor grad, const Shape& firsts, const Shape& sizes) {
    for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) grad = grad.narrow(axis, firsts[axis], sizes[axis]);
    return grad;
  };
  return taped(make_tensor(whole), "pad", x, RuleWith(rule, starts, x.shape()));
}

const Formula& source_position(PadMode mode) {
  static const Formula& reflect =
      builtin("pad", [](const Expr& i, const Expr& size) { return size - 1 - abs(size - 1 - abs(i)); });
  static const Formula& replicate =
      builtin("pad", [](const Expr& i, const Expr& size) { return clamp(i, 0, size - 1); });
  static const Formula& wrap =
      builtin("pad", [](const Expr& i, const Expr& size) { return operation(Opcode::Mod, {i + size, size}); });
  if (mode == PadMode::Reflect) return reflect;
  return mode == PadMode::Replicate ? replicate : wrap;
}

Tensor extended(const Tensor& x, std::int64_t axis, std::int64_t before, std::int64_t length, PadMode mode) {
  const std::int64_t size = x.size(axis);
  const std::int64_t widest = std::max(before, length - size - before);
  const bool reaches = mode == PadMode::Replicate ? size > 0 : widest <= size - (mode == PadMode::Reflect ? 1 : 0);
  if (!reaches)
    fail<ShapeError>("pad: axis {} of {} is too short for a width of {} in this mode", axis, x.shape(), widest);
  const Domain domain{.shape = {length}, .dtype = int64, .device = view_of(x).device()};
  const Tensor positions = source_position(mode)(domain, {position_operand({length}, {1}, -before), number(size)});
  if (format_of(x) != channels_last || axis < 2) return index_select(x, axis, positions);
  return index_select(x.permute({0, 2, 3, 1}), axis - 1, positions).permute({0, 3, 1, 2});
}

Tensor rolled(const Tensor& x, std::int64_t shift, std::int64_t axis) {
  const std::int64_t size = x.size(axis);
  const std::int64_t cut = size == 0 ? 0 : (size - shift % size) % size;
  const Tensor plain = x.detach();
  const Tensor result = joined("roll", {plain.slice(axis, cut), plain.slice(axis, 0, cut)},
                               checked_axis("roll", axis, x.shape()), x.dtype(), format_of(x));
  // The gradients of the two slices would each be padded with zeros, and added.
  return taped(result, "roll", x, [cut, axis](const Tensor& grad) { return rolled(grad, cut, axis); });
}

}  // namespace

Tensor cat(const TensorList& tensors, std::int64_t axis) {
  const DType dtype = common_dtype("cat", tensors);
  // As in PyTorch, a tensor of shape [0] joins any other.
  TensorList pieces;
  for (const Tensor& x : tensors) {
    if (x.shape() != Shape{0}) pieces.push_back(x);
  }
  if (std::ranges::all_of(pieces, [](const Tensor& x) { return x.dim() == 1; })) pieces = tensors;

  const Shape& first = pieces[0].shape();
  if (first.empty()) fail<ShapeError>("cat: a tensor of shape [] has no axis to join; use stack()");
  const std::size_t along = checked_axis("cat", axis, first);
  for (const Tensor& x : pieces) {
    Shape shape = x.shape();
    if (along < shape.size()) shape[along] = first[along];
    if (shape != first) fail<ShapeError>("cat: shapes {} and {} differ outside axis {}", first, x.shape(), axis);
  }
  const auto has_channels_last = [](const Tensor& x) { return format_of(x) == channels_last; };
  // A broadcast piece, such as the gradient of an unused part of a `split`, suits either format.
  const auto suits = [&](const Tensor& x) { return has_channels_last(x) || is_broadcast(x.shape(), x.strides()); };
  const bool is_channels_last = std::ranges::any_of(pieces, has_channels_last) && std::ranges::all_of(pieces, suits);
  return joined("cat", pieces, along, dtype, is_channels_last ? channels_last : contiguous_format);
}

Tensor concat(const TensorList& tensors, std::int64_t axis) { return cat(tensors, axis); }

Tensor stack(const TensorList& tensors, std::int64_t axis) {
  const DType dtype = common_dtype("stack", tensors);
  const Shape& first = tensors[0].shape();
  const std::size_t along = checked_new_axis("stack", axis, first);
  TensorList pieces;
  for (const Tensor& x : tensors) {
    if (x.shape() != first) fail<ShapeError>("stack: shapes {} and {} differ", first, x.shape());
    pieces.push_back(x.unsqueeze(axis));
  }
  return joined("stack", pieces, along, dtype);
}

Tensor pad(const Tensor& x, const Shape& widths, const PadOptions& options) {
  if (widths.size() % 2 != 0 || std::ssize(widths) > 2 * x.dim()) {
    fail<ShapeError>("pad: widths {} must be pairs for the last axes of {}", widths, x.shape());
  }
  require_fits("pad", options.value, x.dtype());
  Tensor kept = x;
  Shape shape = x.shape();
  Shape starts;
  starts.resize(shape.size(), 0);
  for (std::int64_t pair = 0; 2 * pair < std::ssize(widths); ++pair) {
    const std::int64_t axis = x.dim() - 1 - pair;
    const std::int64_t size = shape[axis];
    const std::int64_t before = widths[2 * pair];
    const std::int64_t after = widths[2 * pair + 1];
    shape[axis] = checked_sum("pad", checked_sum("pad", size, before), after);
    if (shape[axis] < 0 || std::min(before, after) < -size) {
      fail<ShapeError>("pad: widths {} crop more than shape {} holds", widths, x.shape());
    }
    checked_count("pad", shape);
    const auto cropped = [&] {
      return kept.slice(axis, std::max<std::int64_t>(-before, 0), size + std::min<std::int64_t>(after, 0));
    };
    if (options.mode == PadMode::Constant) {
      kept = cropped();
      starts[axis] = std::clamp<std::int64_t>(before, 0, shape[axis]);
    } else if (before != 0 || after != 0) {
      // A circle closes over what cropping has left.
      const bool crops_first = options.mode == PadMode::Circular;
      kept = extended(crops_first ? cropped() : kept, axis, crops_first ? std::max<std::int64_t>(before, 0) : before,
                      shape[axis], options.mode);
    }
  }
  return options.mode == PadMode::Constant || kept.is_same(x) ? surrounded(kept, shape, starts, options.value) : kept;
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const AxisMask reversed = axes.empty() ? 0 : checked_axes("flip", axes, x.shape());
  View source = view_of(x);
  for (std::size_t axis = 0; axis < source.shape.size(); ++axis) {
    if (has_axis(reversed, axis)) source = source.sliced(axis, source.shape[axis] - 1, source.shape[axis], -1);
  }
  const Route route({&source});
  const View result = route.allocate(source.shape, format_strides(source.shape, format_of(x)), source.dtype);
  route.run(copy_launch(result, source, "flip"));
  return taped(make_tensor(result), "flip", x,
               RuleWith([](const Tensor& grad, const Axes& same) { return flip(grad, same); }, axes));
}

Tensor roll(const Tensor& x, const Axes& shifts, const Axes& axes) {
  if (shifts.size() != std::max<std::size_t>(axes.size(), 1)) {
    fail<ValueError>("roll: shifts {} do not pair with axes {}", shifts, axes);
  }
  for (const std::int64_t axis : axes) checked_axis("roll", axis, x.shape());
  if (axes.empty() || x.dim() == 0) return reshaped(rolled(x.flatten(), shifts[0], 0), x.shape());
  Tensor result = x;
  for (std::size_t i = 0; i < axes.size(); ++i) result = rolled(result, shifts[i], axes[i]);
  return result;
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  if (std::ssize(counts) < x.dim())
    fail<ShapeError>("repeat: counts {} are fewer than the axes of {}", counts, x.shape());
  Shape shape = x.shape();
  while (shape.size() < counts.size()) shape.insert_at(0, 1);
  Shape single;
  Shape tiled;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    single.append(Shape{1, shape[axis]});
    tiled.append(Shape{counts[axis], shape[axis]});
    shape[axis] = checked_count("repeat", {counts[axis], shape[axis]});
  }
  checked_count("repeat", shape);
  checked_count("repeat", tiled);
  return reshaped(cloned(expanded(reshaped(x, single), tiled)), shape);
}

}  // namespace tenon
