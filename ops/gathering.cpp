// Gather, scatter, and the ops that index whole slabs.

#include "ops/gathering.hpp"

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "ops/in_place.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>

namespace tenon {
namespace detail {

namespace {

Tensor spread_over_lines(const Shape& shape, std::size_t axis, const Tensor& index, const Tensor& values) {
  static const Formula& formula =
      complex_builtin("gather", [](const Expr& value, const Expr& chosen, const Expr& position) {
        return where(read_as(position, Kind::Index) == read_as(chosen, Kind::Index), value, 0);
      });
  return formula(Domain{shape, values.dtype()}, {values, index, coordinate_operand(shape, axis)});
}

}  // namespace

Tensor gathered(const char* op, const Tensor& x, std::size_t axis, const Tensor& index) {
  Tensor result = make_tensor(gather_elements(op, view_of(x), axis, view_of(index)));
  if (is_taped({x})) {
    tape(result, op, {x, index}, [axis](Backward& pass) {
      const Shape& shape = pass.node.edges[0].shape;
      const Tensor chosen = pass.input(1);
      // With one element from each line, as of `max`, a device is faster with a map, which also fuses.
      const bool is_map = chosen.shape() == reduced_shape(shape, axis_bit(axis)) && !chosen.device().is_cpu();
      pass.gradients[0] = is_map ? spread_over_lines(shape, axis, chosen, pass.grad())
                                 : scattered_sum(pass.node.name, shape, axis, chosen, pass.grad());
    }).save_input(1, index);
  }
  return result;
}

Tensor scattered_sum(const char* op, const Shape& shape, std::size_t axis, const Tensor& index, const Tensor& source) {
  Tensor result = zeros_beside(source, shape);
  scatter_elements(op, view_of(result), axis, view_of(index), view_of(source), true);
  if (is_taped({source})) {
    tape(result, op, {source, index}, [axis](Backward& pass) {
      pass.gradients[0] = gathered(pass.node.name, pass.grad(), axis, pass.input(1));
    }).save_input(1, index);
  }
  return result;
}

Tensor spread(const Tensor& positions, std::size_t axis, Shape shape) {
  View line = view_of(reshaped(cast(positions, int64), {positions.numel()}));
  while (line.shape.size() < shape.size() - axis) line = line.unsqueezed(1);
  shape[axis] = positions.numel();
  return make_tensor(line.expanded(shape));
}

Tensor rows_at(const char* op, const Tensor& x, const Tensor& positions) {
  Shape shape = positions.shape();
  shape.append(reduced_shape(x.shape(), axis_bit(0), false));
  checked_count(op, shape);
  return reshaped(gathered(op, x, 0, spread(positions, 0, x.shape())), shape);
}

}  // namespace detail

using namespace detail;

namespace {

/// Whether `index` reaches no further than `shape`, on any axis but `except`.
bool lies_within(const Shape& index, const Shape& shape, std::size_t except = max_rank) {
  if (index.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis != except && index[axis] > shape[axis]) return false;
  }
  return true;
}

Tensor element_index(const char* op, const Tensor& x, std::size_t axis, const Tensor& index) {
  require_integer(op, index.dtype(), "the index");
  if (!lies_within(with_an_axis(index).shape(), with_an_axis(x).shape(), axis)) {
    fail<ShapeError>("{}: index {} must have the rank of input {}, and be no larger outside axis {}", op, index.shape(),
                     x.shape(), axis);
  }
  return with_an_axis(cast(index, int64));
}

Tensor line_index(const char* op, const Tensor& x, std::size_t axis, const Tensor& index) {
  require_integer(op, index.dtype(), "the index");
  if (index.dim() > 1 || (x.dim() == 0 && index.numel() != 1)) {
    fail<ShapeError>("{}: index {} must be a vector of positions in {}", op, index.shape(), x.shape());
  }
  Tensor spread_index = spread(index, axis, with_an_axis(x).shape());
  checked_count(op, spread_index.shape());
  return spread_index;
}

/// A checked scatter, whose source has the shape of its index.
struct Scatter {
  const char* op;
  std::size_t axis;
  Tensor index;
  Tensor source;
  bool accumulate;

  void write(const Tensor& x) const {
    const View& out = view_of(x);
    scatter_elements(op, out.shape.empty() ? out.unsqueezed(0) : out, axis, view_of(index), view_of(source),
                     accumulate);
  }

  Tensor applied_to(const Tensor& x) const;

  const Tensor& apply_in_place(const Tensor& x) const {
    check_writable(op, x);
    if (is_taped({x, source})) {
      assign(op, x, applied_to(x), OldValue::Consumed);
    } else {
      write(x);
    }
    return x;
  }
};

Tensor repeated_number(Scalar value, const Tensor& like, const Shape& shape) {
  return make_tensor(filled(*view_of(like).device(), {}, value, like.dtype()).expanded(shape));
}

Tensor Scatter::applied_to(const Tensor& x) const {
  const Route route({&view_of(x), &view_of(index), &view_of(source)});
  Tensor result = make_tensor(route.allocate(x.shape(), x.dtype()));
  route.run(copy_launch(view_of(result), view_of(x), op));
  write(result);
  if (!is_taped({x, source})) return result;
  const auto rule = [](Backward& pass, std::size_t along, bool adds) {
    const Tensor& grad = pass.grad();
    const Tensor at = pass.input(2);
    pass.gradients[0] = grad;
    if (pass.needs[0] && !adds) {
      pass.gradients[0] =
          Scatter{pass.node.name, along, at, repeated_number(0, grad, at.shape()), false}.applied_to(grad);
    }
    if (pass.needs[1]) pass.gradients[1] = gathered(pass.node.name, with_an_axis(grad), along, at);
  };
  tape(result, op, {x, source, index}, RuleWith(rule, axis, accumulate)).save_input(2, index);
  return result;
}

Scatter element_scatter(const char* op, const Tensor& x, std::int64_t axis, const Tensor& index, TensorRef source,
                        bool accumulate) {
  const std::size_t along = checked_axis(op, axis, x.shape());
  const Tensor at = element_index(op, x, along, index);
  if (is_number(*source)) {
    const Scalar value = view_of(*source).scalar_value();
    require_fits(op, value, x.dtype());
    return {op, along, at, repeated_number(value, x, at.shape()), accumulate};
  }
  require_same_dtype(op, x, *source);
  Tensor used = with_an_axis(*source);
  if (!lies_within(at.shape(), used.shape())) {
    fail<ShapeError>("{}: index {} must have the rank of source {}, and be no larger", op, index.shape(),
                     source->shape());
  }
  for (std::int64_t i = 0; i < at.dim(); ++i) {
    if (used.size(i) != at.size(i)) used = used.narrow(i, 0, at.size(i));
  }
  return {op, along, at, used, accumulate};
}

Scatter line_scatter(const char* op, const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                     bool accumulate) {
  const std::size_t along = checked_axis(op, axis, x.shape());
  const Tensor at = line_index(op, x, along, index);
  require_same_dtype(op, x, source);
  if (with_an_axis(source).shape() != at.shape()) {
    fail<ShapeError>("{}: source {} must be {} for input {} and index {}", op, source.shape(), at.shape(), x.shape(),
                     index.shape());
  }
  return {op, along, at, with_an_axis(source), accumulate};
}

Scatter line_addition(const char* op, const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                      Scalar alpha) {
  return line_scatter(op, x, axis, index, alpha.to<double>() == 1 ? source : mul(source, alpha).to(source.dtype()),
                      true);
}

}  // namespace

void detail::scatter_into(const char* op, const Tensor& x, std::size_t axis, const Tensor& index, const Tensor& source,
                          bool accumulate) {
  Scatter{op, axis, index, source, accumulate}.apply_in_place(x);
}

ScatterOperands detail::scatter_operands(const char* op, const Tensor& x, std::int64_t axis, const Tensor& index,
                                         const Tensor& source) {
  const Scatter checked = element_scatter(op, x, axis, index, source, true);
  return {checked.axis, checked.index, checked.source};
}

Tensor gather(const Tensor& x, std::int64_t axis, const Tensor& index) {
  const std::size_t along = checked_axis("gather", axis, x.shape());
  return reshaped(gathered("gather", with_an_axis(x), along, element_index("gather", x, along, index)), index.shape());
}

Tensor index_select(const Tensor& x, std::int64_t axis, const Tensor& index) {
  const std::size_t along = checked_axis("index_select", axis, x.shape());
  const Tensor result = gathered("index_select", with_an_axis(x), along, line_index("index_select", x, along, index));
  return x.dim() == 0 ? reshaped(result, {}) : result;
}

Tensor scatter(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& source) {
  return element_scatter("scatter", x, axis, index, source, false).applied_to(x);
}

Tensor scatter_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source) {
  return element_scatter("scatter_add", x, axis, index, source, true).applied_to(x);
}

Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                 const AddOptions& options) {
  return line_addition("index_add", x, axis, index, source, options.alpha).applied_to(x);
}

Tensor index_copy(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source) {
  return line_scatter("index_copy", x, axis, index, source, false).applied_to(x);
}

const Tensor& detail::scatter_(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& source) {
  return element_scatter("scatter_", x, axis, index, source, false).apply_in_place(x);
}

const Tensor& detail::scatter_add_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source) {
  return element_scatter("scatter_add_", x, axis, index, source, true).apply_in_place(x);
}

const Tensor& detail::index_add_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                                 const AddOptions& options) {
  return line_addition("index_add_", x, axis, index, source, options.alpha).apply_in_place(x);
}

const Tensor& detail::index_copy_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source) {
  return line_scatter("index_copy_", x, axis, index, source, false).apply_in_place(x);
}

}  // namespace tenon
