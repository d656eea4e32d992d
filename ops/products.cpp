// Matmul and linear, with their gradients.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/product_padding.hpp"
#include "ops/typing.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/indexing.hpp>
#include <tenon/ops/products.hpp>

namespace tenon {

using namespace detail;

namespace {

/// A borrowed stack of matrices, or of their transposes. The flag saves a view, and its node, at every order of
/// derivative.
struct Factor {
  const Tensor& matrices;
  bool is_transposed = false;

  Factor flipped() const { return {matrices, !is_transposed}; }
  /// Its own view, or else `spare`.
  const View& view(std::optional<View>& spare) const {
    const View& stored = view_of(matrices);
    if (!is_transposed) return stored;
    View& flipped = spare.emplace(stored);
    for (Shape* axes : {&flipped.shape, &flipped.strides}) std::swap(axes->back(), (*axes)[axes->size() - 2]);
    return flipped;
  }
};

Shape batch_of(const Shape& shape) {
  Shape batch = shape;
  batch.resize(shape.size() < 2 ? 0 : shape.size() - 2);
  return batch;
}

Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias = {});

/// Each gradient comes out in the orientation in which its factor is stored.
Tensor left_gradient(const char* op, const Factor& grad, bool is_transposed, const Factor& right) {
  return is_transposed ? product(op, right, grad.flipped()) : product(op, grad, right.flipped());
}

Tensor right_gradient(const char* op, const Factor& grad, const Factor& left, bool is_transposed) {
  return is_transposed ? product(op, grad.flipped(), left) : product(op, left.flipped(), grad);
}

Tensor sum_of_products(const char* op, const TensorList& lefts, const TensorList& rights) {
  const auto stacked = [](const TensorList& matrices) { return matrices.size() == 1 ? matrices[0] : cat(matrices); };
  return product(op, {stacked(lefts), true}, {stacked(rights)});
}

/// All leading axes as the rows of one matrix.
Tensor as_rows(const Tensor& x) { return x.dim() == 1 ? x.unsqueeze(0) : x.flatten(0, -2); }

/// For the gradient of a factor: `left` transposed times `right`, or the transpose of that.
bool postpones(Backward& pass, std::size_t input, const Factor& left, const Factor& right, bool is_transposed) {
  Tensor& total = *pass.totals[input];
  if (!total.defined() || total.dim() != 2 || left.matrices.dim() != 2 || right.matrices.dim() != 2) return false;
  const auto matrix = [](const Factor& x) { return x.is_transposed ? x.matrices.t() : x.matrices; };
  return pass.postponed.add(total, pass.node.name, matrix(is_transposed ? right : left),
                            matrix(is_transposed ? left : right), sum_of_products);
}

/// With `is_folded`, the first factor and the result stand for their `as_rows`.
void tape_product(const Tensor& result, const char* op, const Factor& a, const Factor& b, const Tensor& bias,
                  bool is_folded) {
  const Operands inputs{a.matrices, b.matrices, bias};
  if (!is_taped(inputs)) return;
  Node& node =
      tape(result, op, inputs, [flips_a = a.is_transposed, flips_b = b.is_transposed, is_folded](Backward& pass) {
        const char* name = pass.node.name;
        const Tensor grad = is_folded ? as_rows(pass.grad()) : pass.grad();
        if (pass.needs[0]) {
          const Factor other{conj(pass.input(1)), flips_b};
          if (!postpones(pass, 0, {grad, true}, other.flipped(), flips_a)) {
            const Tensor gradient = left_gradient(name, {grad}, flips_a, other);
            pass.gradients[0] = is_folded ? reshaped(gradient, pass.node.edges[0].shape) : gradient;
          }
        }
        if (pass.needs[1]) {
          const Factor other{conj(is_folded ? as_rows(pass.input(0)) : pass.input(0)), flips_a};
          if (!postpones(pass, 1, other, {grad}, flips_b))
            pass.gradients[1] = right_gradient(name, {grad}, other, flips_b);
        }
        pass.gradients[2] = grad;
      });
  if (node.edges[1]) node.save_input(0, a.matrices);
  if (node.edges[0]) node.save_input(1, b.matrices);
}

/// The padded factors are the ones that are saved, so backward pads only the result's gradient.
Tensor padded_product(const char* op, const Factor& a, const Factor& b, const Tensor& bias, const Shape& shape,
                      const ProductPadding& padding) {
  const auto with_sides = [](const Tensor& x, std::int64_t rows, std::int64_t columns) {
    Shape sides = batch_of(x.shape());
    sides.append(std::array{rows, columns});
    return cut_or_padded(x, sides);
  };
  const auto [depth, columns, copies_left, copies_right] = padding;
  Tensor left = a.is_transposed ? a.matrices.transpose(-1, -2) : a.matrices;
  if (copies_left) left = with_sides(left, left.size(-2), depth);
  Tensor right = b.matrices;
  if (copies_right) right = b.is_transposed ? with_sides(right, columns, depth) : with_sides(right, depth, columns);
  if (columns == shape.back()) return product(op, {left}, {right, b.is_transposed}, bias);
  Tensor added = bias;
  if (bias.defined() && bias.dim() > 0 && bias.size(-1) > 1) {
    Shape wider = bias.shape();
    wider.back() = columns;
    added = cut_or_padded(bias, wider);
  }
  return cut_or_padded(product(op, {left}, {right, b.is_transposed}, added), shape);
}

Tensor product(const char* op, const Factor& a, const Factor& b, const Tensor& bias) {
  std::array<std::optional<View>, 2> spares;
  const View& left = a.view(spares[0]);
  const View& right = b.view(spares[1]);
  Shape shape = batch_of(left.shape);
  if (right.shape.size() > 2) broadcast_into(op, shape, batch_of(right.shape));
  shape.append(std::array{left.shape[left.shape.size() - 2], right.shape.back()});
  checked_count(op, shape);
  if (const auto padding = ProductPadding::of(left, right, shape))
    return padded_product(op, a, b, bias, shape, *padding);
  const Route route = Route::for_matmul();
  Tensor result = make_tensor(route.allocate(shape, left.dtype));
  multiply(route, op, view_of(result), left, right, bias.defined() ? &view_of(bias) : nullptr);
  tape_product(result, op, a, b, bias, false);
  return result;
}

/// Each row of `x`, whatever its leading axes, times one matrix. For contiguous rows it makes no view, and one node.
Tensor product_of_rows(const char* op, const Tensor& x, const Factor& matrix, const Tensor& bias = {}) {
  const View& given = view_of(x);
  if (given.shape.size() == 2) return product(op, {x}, matrix, bias);
  const View& stored = view_of(matrix.matrices);
  const std::size_t down = matrix.is_transposed ? 1 : 0;
  const std::int64_t depth = given.shape.back();
  Shape shape = given.shape;
  shape.back() = stored.shape[1 - down];
  if (!given.is_contiguous() || checked_count(op, shape) == 0 || depth == 0)
    return reshaped(product(op, {as_rows(x)}, matrix, bias), shape);
  const BorrowedMatrix folded(given, given.numel() / depth, depth, depth, 1);
  const BorrowedMatrix turned(stored, depth, shape.back(), stored.strides[down], stored.strides[1 - down]);
  const View& left = folded.view();
  const View& right = turned.view();
  const Shape rows{left.shape[0], shape.back()};
  if (ProductPadding::of(left, right, rows)) return reshaped(product(op, {as_rows(x)}, matrix, bias), shape);
  const Route route = Route::for_matmul();
  View out = route.allocate(rows, left.dtype);
  multiply(route, op, out, left, right, bias.defined() ? &view_of(bias) : nullptr);
  out.strides = contiguous_strides(shape);
  out.shape = std::move(shape);
  Tensor result = make_tensor(std::move(out));
  tape_product(result, op, {x}, matrix, bias, true);
  return result;
}

void check_dtypes(const char* op, const Tensor& a, const Tensor& b) {
  require_same_dtype(op, a, b);
  if (a.dtype() == bool_) fail<DTypeError>("{}: cannot multiply bool tensors; convert with to()", op);
  if (is_floating_point(a.dtype())) require_floating(op, a.dtype());
}

/// The operands of `matmul` as stacks of matrices.
struct Matmul {
  Matmul(const char* name, const Tensor& a, const Tensor& b) : op(name), left(a), right(b) {
    if (a.dim() == 0 || b.dim() == 0) {
      fail<ShapeError>("{}: shapes {} and {} each need an axis; use * for a number", op, a.shape(), b.shape());
    }
    if (a.dim() == 1) left = a.unsqueeze(0);
    if (b.dim() == 1) right = b.unsqueeze(1);
    if (left.size(-1) != right.size(-2)) {
      fail<ShapeError>("{}: {} has {} columns but {} has {} rows", op, a.shape(), left.size(-1), b.shape(),
                       right.size(-2));
    }
    stacked_shape = batch_of(a.shape());
    if (!broadcasts_with(stacked_shape, batch_of(b.shape()))) {
      fail<ShapeError>("{}: the batch axes of {} and {} do not broadcast", op, a.shape(), b.shape());
    }
    broadcast_into(op, stacked_shape, batch_of(b.shape()));
    shape = stacked_shape;
    stacked_shape.append(Shape{left.size(-2), right.size(-1)});
    if (a.dim() > 1) shape.push_back(left.size(-2));
    if (b.dim() > 1) shape.push_back(right.size(-1));
    left = autocast_lowered(left);
    right = autocast_lowered(right);
    check_dtypes(op, left, right);
  }

  static bool broadcasts_with(const Shape& a, const Shape& b) {
    for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
      const auto [x, y] = std::pair(a[a.size() - back], b[b.size() - back]);
      if (x != y && x != 1 && y != 1) return false;
    }
    return true;
  }

  Tensor run() const {
    // One tall product beats many short ones, and gives the shared matrix its gradient without a stack of them.
    const Shape rows{element_count(batch_of(left.shape())) * left.size(-2), left.size(-1)};
    const bool folds = right.dim() == 2 && (is_taped({right}) || reshaped_strides(left.shape(), left.strides(), rows));
    return reshaped(folds ? product_of_rows(op, left, {right}) : product(op, {left}, {right}), shape);
  }

  Tensor stacked_gradient(const Tensor& grad) const {
    if (grad.shape() != shape)
      fail<ShapeError>("{}: grad_output {} does not match the product {}", op, grad.shape(), shape);
    Tensor stacked = reshaped(autocast_lowered(grad), stacked_shape);
    require_same_dtype(op, stacked, left);
    return stacked;
  }

  Tensor gradient_of(bool is_left, const Tensor& grad, const Tensor& operand) const {
    const Tensor whole =
        is_left ? left_gradient(op, {grad}, false, {conj(right)}) : right_gradient(op, {grad}, {conj(left)}, false);
    return cast(reshaped(sum_to(whole, (is_left ? left : right).shape()), operand.shape()), operand.dtype());
  }

  const char* op;
  Tensor left;
  Tensor right;
  Shape stacked_shape;
  Shape shape;
};

void check_destination(const char* op, const Tensor& out, const Shape& shape, DType dtype) {
  if (out.shape() != shape) fail<ShapeError>("{}: out is {} but the result is {}", op, out.shape(), shape);
  if (out.dtype() != dtype) fail<DTypeError>("{}: out is {} but the result is {}", op, out.dtype(), dtype);
  check_writable(op, out);
}

void check_linear(const char* op, const Tensor& x, const Tensor& weight) {
  if (weight.dim() != 2) fail<ShapeError>("{}: weight {} must be [out, in]", op, weight.shape());
  if (x.dim() == 0)
    fail<ShapeError>("{}: input [] has no features but weight {} expects {}", op, weight.shape(), weight.size(1));
  if (x.size(-1) != weight.size(1)) {
    fail<ShapeError>("{}: input {} has {} features but weight {} expects {}", op, x.shape(), x.size(-1), weight.shape(),
                     weight.size(1));
  }
}

Shape linear_shape(const Tensor& x, const Tensor& weight) {
  Shape shape = x.shape();
  shape.back() = weight.size(0);
  return shape;
}

void check_vectors(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dim() != 1 || b.dim() != 1) fail<ShapeError>("{}: {} and {} must both be vectors", op, a.shape(), b.shape());
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return Matmul("matmul", a, b).run(); }

const Tensor& matmul_out(const Tensor& out, const Tensor& a, const Tensor& b) {
  const Override exact(modes.autocast, std::nullopt);
  const Matmul call("matmul_out", a, b);
  check_destination(call.op, out, call.shape, a.dtype());
  const View& target = view_of(out);
  if (is_taped({out, a, b}) || call.shape != call.stacked_shape || may_overlap(target, view_of(a)) ||
      may_overlap(target, view_of(b))) {
    assign(call.op, out, call.run(), OldValue::Discarded);
  } else {
    multiply(Route::for_matmul(), call.op, target, view_of(a), view_of(b), nullptr);
  }
  return out;
}

MatmulGradients matmul_backward(const Tensor& grad_output, const Tensor& a, const Tensor& b) {
  const Matmul call("matmul_backward", a, b);
  const Tensor grad = call.stacked_gradient(grad_output);
  const Override phase(modes.phase, Phase::Backward);
  return {call.gradient_of(true, grad, a), call.gradient_of(false, grad, b)};
}

void matmul_backward_out(const MatmulGradients& out, const Tensor& grad_output, const Tensor& a, const Tensor& b) {
  const Matmul call("matmul_backward_out", a, b);
  const Tensor grad = call.stacked_gradient(grad_output);
  if (out.a.defined()) check_destination(call.op, out.a, a.shape(), a.dtype());
  if (out.b.defined()) check_destination(call.op, out.b, b.shape(), b.dtype());
  const Override phase(modes.phase, Phase::Backward);
  // Both come before either write, since a destination may be an operand.
  const Tensor of_a = out.a.defined() ? call.gradient_of(true, grad, a) : Tensor();
  const Tensor of_b = out.b.defined() ? call.gradient_of(false, grad, b) : Tensor();
  if (of_a.defined()) assign(call.op, out.a, of_a, OldValue::Discarded);
  if (of_b.defined()) assign(call.op, out.b, of_b, OldValue::Discarded);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_linear("linear", x, weight);
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    fail<ShapeError>("linear: bias {} does not match the {} outputs of weight {}", bias.shape(), weight.size(0),
                     weight.shape());
  }
  const auto run = [](const Tensor& input, const Tensor& matrix, const Tensor& offset) {
    check_dtypes("linear", input, matrix);
    if (offset.defined()) require_same_dtype("linear", matrix, offset);
    return product_of_rows("linear", input, {matrix, true}, offset);
  };
  if (!modes.autocast) return run(x, weight, bias);
  const auto [input, matrix, offset] =
      std::array{autocast_lowered(x), autocast_lowered(weight), autocast_lowered(bias)};
  return run(input, matrix, offset);
}

LinearGradients linear_backward(const Tensor& grad_output, const Tensor& x, const Tensor& weight,
                                const LinearBackwardOptions& options) {
  const char* op = "linear_backward";
  check_linear(op, x, weight);
  if (grad_output.shape() != linear_shape(x, weight)) {
    fail<ShapeError>("{}: grad_output {} does not match the output {}", op, grad_output.shape(),
                     linear_shape(x, weight));
  }
  check_dtypes(op, x, weight);
  require_same_dtype(op, grad_output, x);
  const Override phase(modes.phase, Phase::Backward);
  const Tensor grad = as_rows(moved(grad_output, current_session().device()));
  return {.input = reshaped(left_gradient(op, {grad}, false, {conj(weight), true}), x.shape()),
          .weight = right_gradient(op, {grad}, {conj(as_rows(x))}, true),
          .bias = options.bias ? cast(grad.sum(0), grad.dtype()) : Tensor()};
}

Tensor dot(const Tensor& a, const Tensor& b) {
  check_vectors("dot", a, b);
  return Matmul("dot", a, b).run();
}

Tensor outer(const Tensor& a, const Tensor& b) {
  check_vectors("outer", a, b);
  const DType dtype = promote_types(a.dtype(), b.dtype());
  if (is_floating_point(dtype)) require_floating("outer", dtype);
  const Override exact(modes.autocast, std::nullopt);
  return product("outer", {cast(a, dtype).unsqueeze(1)}, {cast(b, dtype).unsqueeze(0)});
}

}  // namespace tenon
