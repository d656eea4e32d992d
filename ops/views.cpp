// The view ops, and their gradients.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

/// Slicing needs a real axis, which `checked_axis` does not ask of a tensor without any.
std::size_t existing_axis(const char* op, std::int64_t axis, const Tensor& x) {
  if (x.dim() == 0) fail<ShapeError>("{}: axis {} is out of range for shape []", op, axis);
  return checked_axis(op, axis, x.shape());
}

Tensor range_of(const char* op, const Tensor& x, std::size_t axis, std::int64_t start, std::int64_t count,
                std::int64_t step = 1) {
  // The gradient of the whole axis needs no zeros around it, and so keeps its layout.
  if (count == x.shape()[axis]) return rearranged(op, x, View(view_of(x)), [](const Tensor& grad) { return grad; });
  return part(op, x, [&](const View& whole) { return whole.sliced(axis, start, count, step); });
}

Tensor without_axes(const Tensor& x, AxisMask candidates) {
  View view = view_of(x);
  for (std::size_t axis = view.shape.size(); axis-- > 0;) {
    if (has_axis(candidates, axis) && view.shape[axis] == 1) view = view.selected(axis, 0);
  }
  return rearranged("squeeze", x, std::move(view), reshaping_to(x.shape()));
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) { return reshaped(x, infer_shape("reshape", shape, x.numel())); }

Tensor view(const Tensor& x, const Shape& shape) {
  const Shape target = infer_shape("view", shape, x.numel());
  if (!x.is_contiguous() && !reshaped_strides(x.shape(), x.strides(), target)) {
    fail<ShapeError>("view: shape {} with strides {} cannot be seen as {}; use reshape()", x.shape(), x.strides(),
                     target);
  }
  return reshaped(x, target);
}

Tensor flatten(const Tensor& x, std::int64_t first, std::int64_t last) {
  const std::size_t from = checked_axis("flatten", first, x.shape());
  const std::size_t to = checked_axis("flatten", last, x.shape());
  if (from > to) fail<ShapeError>("flatten: axis {} comes after axis {} of shape {}", first, last, x.shape());
  const AxisMask joined = axis_bit(to + 1) - axis_bit(from);
  Shape shape = reduced_shape(x.shape(), joined, false);
  shape.insert_at(from, reduced_count(x.shape(), joined));
  return reshaped(x, shape);
}

Tensor squeeze(const Tensor& x) { return without_axes(x, ~AxisMask{0}); }

Tensor squeeze(const Tensor& x, const Axes& axes) {
  return without_axes(x, axes.empty() ? 0 : checked_axes("squeeze", axes, x.shape()));
}

Tensor unsqueeze(const Tensor& x, std::int64_t axis) {
  View view = view_of(x).unsqueezed(checked_new_axis("unsqueeze", axis, x.shape()));
  checked_count("unsqueeze", view.shape);
  return rearranged("unsqueeze", x, std::move(view), reshaping_to(x.shape()));
}

Tensor transpose(const Tensor& x, std::int64_t a, std::int64_t b) {
  const std::size_t first = checked_axis("transpose", a, x.shape());
  const std::size_t second = checked_axis("transpose", b, x.shape());
  if (first == second) return x;
  return rearranged("transpose", x, view_of(x).transposed(first, second),
                    [a, b](const Tensor& grad) { return transpose(grad, a, b); });
}

Tensor permute(const Tensor& x, const Axes& order) {
  if (std::ssize(order) != x.dim()) fail<ShapeError>("permute: {} does not list each axis of {}", order, x.shape());
  checked_axes("permute", order, x.shape());
  View view = view_of(x);
  Axes inverse = order;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    const std::size_t from = checked_axis("permute", order[axis], x.shape());
    view.shape[axis] = x.shape()[from];
    view.strides[axis] = x.strides()[from];
    inverse[from] = static_cast<std::int64_t>(axis);
  }
  return rearranged("permute", x, std::move(view),
                    RuleWith([](const Tensor& grad, const Axes& back) { return permute(grad, back); }, inverse));
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  for (std::size_t back = 1; back <= std::min(shape.size(), x.shape().size()); ++back) {
    if (shape[shape.size() - back] == -1) target[shape.size() - back] = x.shape()[x.shape().size() - back];
  }
  checked_count("expand", target);
  if (!broadcasts_to(x.shape(), target)) fail<ShapeError>("expand: shape {} does not expand to {}", x.shape(), shape);
  return expanded(x, target);
}

Tensor slice(const Tensor& x, std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
             std::int64_t step) {
  const std::size_t along = existing_axis("slice", axis, x);
  if (step < 1) fail<ValueError>("slice: the step must be positive, not {}; reverse with flip()", step);
  const std::int64_t size = x.shape()[along];
  const auto clipped = [size](std::int64_t end) {
    return std::clamp<std::int64_t>(end < 0 ? end + size : end, 0, size);
  };
  const std::int64_t first = clipped(start.value_or(0));
  const std::int64_t span = clipped(stop.value_or(size)) - first;
  return range_of("slice", x, along, first, span > 0 ? (span - 1) / step + 1 : 0, step);
}

Tensor narrow(const Tensor& x, std::int64_t axis, std::int64_t start, std::int64_t length) {
  const std::size_t along = existing_axis("narrow", axis, x);
  const std::int64_t size = x.shape()[along];
  const std::int64_t first = start < 0 ? start + size : start;
  if (first < 0 || first > size) fail_index("narrow", start, size);
  if (length < 0 || length > size - first) {
    fail<ShapeError>("narrow: {} elements from {} do not lie inside axis {} of {}", length, start, axis, x.shape());
  }
  return range_of("narrow", x, along, first, length);
}

Tensor select(const Tensor& x, std::int64_t axis, std::int64_t position) {
  const std::size_t along = existing_axis("select", axis, x);
  const std::int64_t size = x.shape()[along];
  if (position < -size || position >= size) fail_index("select", position, size);
  const std::int64_t at = position < 0 ? position + size : position;
  return part("select", x, [&](const View& whole) { return whole.selected(along, at); });
}

Tensor diagonal(const Tensor& x, std::int64_t offset, std::int64_t a, std::int64_t b) {
  const std::size_t rows = existing_axis("diagonal", a, x);
  const std::size_t columns = existing_axis("diagonal", b, x);
  if (rows == columns) fail<ShapeError>("diagonal: {} and {} are the same axis of {}", a, b, x.shape());
  const std::int64_t shift = std::clamp(offset, -x.shape()[rows], x.shape()[columns]);
  const std::int64_t first_row = std::max<std::int64_t>(-shift, 0);
  const std::int64_t first_column = std::max<std::int64_t>(shift, 0);
  const std::int64_t length = std::min(x.shape()[rows] - first_row, x.shape()[columns] - first_column);
  return part("diagonal", x, [&](const View& whole) {
    View line = whole.sliced(rows, first_row, length).sliced(columns, first_column, length);
    line = line.selected(std::max(rows, columns), 0).selected(std::min(rows, columns), 0);
    line.shape.push_back(length);
    line.strides.push_back(whole.strides[rows] + whole.strides[columns]);
    return line;
  });
}

std::vector<Tensor> split(const Tensor& x, const Shape& sizes, std::int64_t axis) {
  const std::size_t along = existing_axis("split", axis, x);
  std::vector<Tensor> pieces;
  std::int64_t left = x.shape()[along];
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > left) break;
    pieces.push_back(alias(x, view_of(x).sliced(along, x.shape()[along] - left, size)));
    left -= size;
  }
  if (left != 0 || pieces.size() != sizes.size()) {
    fail<ShapeError>("split: sizes {} do not add up to axis {} of {}", sizes, axis, x.shape());
  }
  if (!is_taped({x})) return pieces;
  // One node for all pieces, so that their gradients are joined, not added to zeros.
  const auto rule = [](Backward& pass, const Shape& lengths, std::size_t joined) {
    const Tensor& known = *std::ranges::find_if(pass.grad_outputs, &Tensor::defined);
    TensorList parts = pass.grad_outputs;
    Shape shape = known.shape();
    for (std::size_t i = 0; i < parts.size(); ++i) {
      shape[joined] = lengths[i];
      if (!parts[i].defined()) parts[i] = expanded(zeros_beside(known, {}), shape);
    }
    pass.gradients[0] = cat(parts, static_cast<std::int64_t>(joined));
  };
  const Ref<Node> node = make_node("split", {x}, RuleWith(rule, sizes, along));
  for (const Tensor& piece : pieces) node->add_output(piece);
  return pieces;
}

std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t axis) {
  const std::int64_t total = x.shape()[existing_axis("split", axis, x)];
  if (size < 0 || (size == 0 && total > 0)) fail<ValueError>("split: the size must be positive, not {}", size);
  Shape sizes;
  for (std::int64_t left = total; left > 0 || sizes.empty(); left -= sizes.back())
    sizes.push_back(std::min(size, left));
  return split(x, sizes, axis);
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, std::int64_t axis) {
  const std::int64_t total = x.shape()[existing_axis("chunk", axis, x)];
  if (count < 1) fail<ValueError>("chunk: the count must be positive, not {}", count);
  return split(x, total == 0 ? 0 : (total - 1) / count + 1, axis);
}

std::vector<Tensor> tensor_split(const Tensor& x, std::int64_t count, std::int64_t axis) {
  const std::int64_t total = x.shape()[existing_axis("tensor_split", axis, x)];
  if (count < 1 || count > INT32_MAX)
    fail<ValueError>("tensor_split: the count must be from 1 to {}, not {}", INT32_MAX, count);
  Shape sizes;
  for (std::int64_t i = 0; i < count; ++i) sizes.push_back(total / count + (i < total % count ? 1 : 0));
  return split(x, sizes, axis);
}

std::vector<Tensor> tensor_split(const Tensor& x, const Shape& positions, std::int64_t axis) {
  existing_axis("tensor_split", axis, x);
  std::vector<Tensor> pieces;
  std::int64_t start = 0;
  for (const std::int64_t stop : positions) pieces.push_back(slice(x, axis, std::exchange(start, stop), stop));
  pieces.push_back(slice(x, axis, start));
  return pieces;
}

std::vector<Tensor> tensor_split(const Tensor& x, std::initializer_list<std::int64_t> positions, std::int64_t axis) {
  return tensor_split(x, Shape(std::vector(positions)), axis);
}

std::vector<Tensor> unbind(const Tensor& x, std::int64_t axis) {
  if (x.shape()[existing_axis("unbind", axis, x)] == 0) return {};
  std::vector<Tensor> pieces = split(x, 1, axis);
  for (Tensor& piece : pieces) piece = squeeze(piece, axis);
  return pieces;
}

Tensor unflatten(const Tensor& x, std::int64_t axis, const Shape& sizes) {
  const std::size_t along = existing_axis("unflatten", axis, x);
  if (sizes.empty()) fail<ShapeError>("unflatten: there are no sizes for axis {} of {}", axis, x.shape());
  return reshape(x, spliced(x.shape(), along, 1, infer_shape("unflatten", sizes, x.shape()[along])));
}

Tensor movedim(const Tensor& x, const Axes& source, const Axes& destination) {
  if (source.size() != destination.size())
    fail<ShapeError>("movedim: axes {} do not pair with {}", source, destination);
  if (source.empty()) return x;
  const AxisMask moving = checked_axes("movedim", source, x.shape());
  const AxisMask taken = checked_axes("movedim", destination, x.shape());
  if (x.dim() == 0) return x;
  Axes order;
  for (std::int64_t axis = 0, next = 0; axis < x.dim(); ++axis) {
    while (has_axis(moving, next)) ++next;
    order.push_back(has_axis(taken, axis) ? 0 : next++);
  }
  for (std::size_t i = 0; i < source.size(); ++i) order[checked_axis("movedim", destination[i], x.shape())] = source[i];
  return permute(x, order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) { return expand(x, shape); }

std::vector<Tensor> broadcast_tensors(const TensorList& tensors) {
  Shape shape;
  for (const Tensor& x : tensors) broadcast_into("broadcast_tensors", shape, x.shape());
  std::vector<Tensor> all;
  for (const Tensor& x : tensors) all.push_back(expand(x, shape));
  return all;
}

std::vector<Tensor> meshgrid(const TensorList& vectors, const MeshgridOptions& options) {
  const std::int64_t rank = std::ssize(vectors);
  TensorList lines;
  for (std::int64_t i = 0; i < rank; ++i) {
    if (vectors[i].dim() > 1)
      fail<ShapeError>("meshgrid: tensor {} has shape {}, and is no vector", i, vectors[i].shape());
    const bool is_exchanged = options.indexing == MeshIndexing::XY && i < 2 && rank > 1;
    lines.push_back(aligned_at(with_an_axis(vectors[i]), is_exchanged ? 1 - i : i, rank));
  }
  return broadcast_tensors(lines);
}

Tensor Tensor::mT() const {
  if (dim() == 1) fail<ShapeError>("mT: shape {} is no matrix or stack of them", shape());
  return dim() == 0 ? *this : transpose(-2, -1);
}

Tensor Tensor::t() const {
  if (dim() > 2) fail<ShapeError>("t: shape {} has more than 2 axes; use transpose()", shape());
  return transpose(0, -1);
}

Tensor Tensor::operator[](std::int64_t position) const& { return select(0, position); }
Tensor Tensor::select(std::int64_t axis, std::int64_t position) const& { return tenon::select(*this, axis, position); }

Tensor Tensor::slice(std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop,
                     std::int64_t step) const& {
  return tenon::slice(*this, axis, start, stop, step);
}

Tensor Tensor::narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const& {
  return tenon::narrow(*this, axis, start, length);
}

Tensor Tensor::diagonal(std::int64_t offset, std::int64_t a, std::int64_t b) const& {
  return tenon::diagonal(*this, offset, a, b);
}

}  // namespace tenon
