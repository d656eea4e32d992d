// Checks matrices, and launches routines on them.

#include "ops/linalg/routines.hpp"
#include "runtime/routing.hpp"

namespace tenon::detail {

Tensor as_matrices(const char* op, const Tensor& a) {
  const DType dtype = autocast_widened(a.dtype());
  if (dtype != float32 && dtype != float64) {
    fail<DTypeError>("{}: matrices must be float32 or float64, not {}; convert with to()", op, a.dtype());
  }
  if (a.dim() < 2) fail<ShapeError>("{}: shape {} has no two axes for a matrix", op, a.shape());
  // LAPACK counts the elements of its scratch memory, up to eight times a matrix's, in 32 bits.
  if (a.size(-2) > 0 && a.size(-1) > (std::int64_t{1} << 28) / a.size(-2)) {
    fail<ShapeError>("{}: a matrix of {} has more than 2^28 elements", op, a.shape());
  }
  return cast(a, dtype);
}

Tensor as_square_matrices(const char* op, const Tensor& a) {
  Tensor matrices = as_matrices(op, a);
  if (a.size(-2) != a.size(-1)) fail<ShapeError>("{}: the matrices of {} are not square", op, a.shape());
  return matrices;
}

Tensor as_right_side(const char* op, const Tensor& a, const Tensor& b, bool left) {
  Tensor sides = as_matrices(op, b);
  require_same_dtype(op, a, sides);
  bool fits = b.size(left ? -2 : -1) == a.size(-2);
  for (std::int64_t axis = -3; axis >= -std::min(a.dim(), b.dim()); --axis) {
    fits = fits && (a.size(axis) == b.size(axis) || a.size(axis) == 1 || b.size(axis) == 1);
  }
  if (!fits) fail<ShapeError>("{}: A {} and B {} do not fit {} = B", op, a.shape(), b.shape(), left ? "A X" : "X A");
  return sides;
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.shape() == spliced(a.shape(), a.dim() - 1, 1, {});
}

Tensor identity_like(const Tensor& a, std::int64_t rows, std::int64_t columns) {
  return eye(rows, columns, a.options()).expand(spliced(a.shape(), a.dim() - 2, 2, {rows, columns}));
}

TensorList run_routine(const char* op, const backend::LinalgAttributes& how, const Shape& batch,
                       const TensorList& inputs, std::initializer_list<RoutineOutput> outputs) {
  const auto whole = [&](const RoutineOutput& output) { return spliced(output.shape, 0, 0, batch); };
  TensorList results;
  if (inputs.back().numel() == 0) {
    for (const RoutineOutput& output : outputs) {
      const TensorOptions options{output.dtype, inputs[0].device()};
      results.push_back(output.shape.size() == 2
                            ? cloned(eye(output.shape[0], output.shape[1], options).expand(whole(output)))
                            : zeros(whole(output), options));
    }
    return results;
  }
  const std::int64_t count = element_count(batch);
  TensorList dense;
  for (const Tensor& input : inputs) {
    dense.push_back(reshaped(as_contiguous(input.detach()), spliced(input.shape(), 0, batch.size(), {count})));
  }
  Launch launch{{OpKind::Linalg, op, {count}, nullptr, how}};
  for (const Tensor& input : dense) launch.inputs.push_back(&view_of(input));
  const Route route(launch.inputs);
  SmallVector<View, 3> written;
  for (const RoutineOutput& output : outputs)
    written.push_back(route.allocate(spliced(output.shape, 0, 0, {count}), output.dtype));
  for (const View& view : written) launch.outputs.push_back(&view);
  route.run(launch);
  for (const RoutineOutput& output : outputs) {
    View& view = written[results.size()];
    view.shape = whole(output);
    view.strides = contiguous_strides(view.shape);
    results.push_back(make_tensor(view));
  }
  return results;
}

Tensor run_solver(const char* op, const backend::LinalgAttributes& how, TensorList factors, const Tensor& b) {
  const Shape own_batch = batch_shape_of(factors[0]);
  const Shape matrix{b.size(-2), b.size(-1)};
  Shape batch = broadcast_shape(op, {factors[0].narrow(-1, 0, 0), b.narrow(-1, 0, 0)});
  batch.resize(batch.size() - 2);
  const Tensor sides = b.expand(spliced(matrix, 0, 0, batch));
  // One matrix takes all right-hand sides as columns, which spares copies of it.
  if (element_count(own_batch) == 1 && element_count(batch) > 1 && sides.numel() > 0) {
    for (Tensor& factor : factors) factor = factor.reshape(spliced(factor.shape(), 0, own_batch.size(), {}));
    const Tensor columns = sides.movedim(-2, 0);
    return run_solver(op, how, factors, columns.reshape({matrix[0], -1}))
        .reshape(columns.shape())
        .movedim(0, -2)
        .contiguous();
  }
  for (Tensor& factor : factors) factor = factor.expand(spliced(factor.shape(), 0, own_batch.size(), batch));
  factors.push_back(sides);
  return run_routine(op, how, batch, factors, {{matrix, b.dtype()}})[0];
}

std::vector<Tensor> with_backward(const char* op, const TensorList& inputs, const TensorList& results,
                                  const CustomOp::Backward& backward) {
  const auto in_full_precision = [backward](const CustomOp::Context& context) {
    const Autocast off(std::nullopt);
    return backward(context);
  };
  return CustomOp(op, [&](const TensorList& /*inputs*/) { return results; }, in_full_precision)(inputs);
}

}  // namespace tenon::detail
