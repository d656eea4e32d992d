// Tensors of given values, constants and ranges.

#include "ops/creation.hpp"

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>

#include <algorithm>
#include <cmath>

namespace tenon {
namespace detail {

NewTensor::NewTensor(const char* op, const Shape& shape, const TensorOptions& options, DType default_dtype)
    : op_(op), domain_{shape, options.dtype.value_or(default_dtype)}, requires_grad_(options.requires_grad) {
  checked_count(op, shape);
  strides_ = contiguous_strides(shape);
  if (requires_grad_) require_inexact(op, dtype(), "a tensor that requires gradients");
  domain_.device = options.device ? &options.device->state() : &current_session().device();
}

NewTensor::NewTensor(const char* op, const Tensor& like, const TensorOptions& options)
    : NewTensor(op, like.shape(), options, like.dtype()) {
  strides_ = dense_strides(like.shape(), like.strides());
  if (!options.device) domain_.device = view_of(like).device();
}

Tensor NewTensor::finished(const Tensor& x) const { return requires_grad_ ? x.requires_grad_() : x; }

Tensor NewTensor::uninitialized() const {
  return finished(make_tensor(current_session().allocate(*domain_.device, shape(), strides_, dtype())));
}

Tensor NewTensor::filled_with(Scalar value) const {
  require_fits(op_, value, dtype());
  return finished(make_tensor(filled(*domain_.device, shape(), strides_, value, dtype())));
}

Tensor NewTensor::copied_from(const void* values, DType dtype) const {
  return finished(cast(make_tensor(current_session().upload(*domain_.device, values, shape(), dtype)), domain_.dtype));
}

Tensor NewTensor::computed(const Formula& formula, DType operand_dtype, const Operands& operands) const {
  Domain domain = domain_;
  domain.operand_dtype = operand_dtype;
  domain.dtype = real_dtype(dtype());
  const Tensor values = cast(formula(domain, operands), dtype());
  const bool is_laid_out = same_steps(shape(), strides_, contiguous_strides(shape()));
  return finished(is_laid_out ? values : copy_of(op_, values, strides_, dtype()));
}

NewTensor NewTensor::parts() const {
  Shape pairs = shape();
  pairs.push_back(2);
  return {op_, pairs, {real_dtype(dtype()), Device(Ref(domain_.device))}};
}

Tensor NewTensor::from_parts(const Tensor& parts) const { return finished(make_tensor(complex_view(view_of(parts)))); }

Tensor from_host(const void* values, std::size_t count, DType dtype, const Shape& shape, const TensorOptions& options) {
  const Shape inferred = infer_shape("tensor", shape, static_cast<std::int64_t>(count));
  return NewTensor("tensor", inferred, options, dtype).copied_from(values, dtype);
}

NestedList::NestedList(std::initializer_list<NestedList> rows) {
  for (const NestedList& row : rows) {
    if (row.shape != rows.begin()->shape) {
      fail<ShapeError>("tensor: the nested lists are ragged: {} against {}", rows.begin()->shape, row.shape);
    }
    if (!row.imaginary_parts.empty()) imaginary_parts.resize(numbers.size());
    imaginary_parts.insert(imaginary_parts.end(), row.imaginary_parts.begin(), row.imaginary_parts.end());
    numbers.insert(numbers.end(), row.numbers.begin(), row.numbers.end());
  }
  if (rows.size() > 0) shape = rows.begin()->shape;
  shape.insert_at(0, std::ssize(rows));
}

}  // namespace detail

using namespace detail;

namespace {

DType dtype_for(std::span<const Scalar> numbers) {
  DType widest = numbers.empty() ? float64 : bool_;
  for (const Scalar& value : numbers) widest = promote_types(widest, value.dtype());
  return widest == float64 ? get_default_dtype() : widest;
}

template <class T>
Tensor from_numbers(const NewTensor& made, const std::vector<Scalar>& numbers) {
  std::vector<T> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), &Scalar::to<T>);
  return made.copied_from(values.data(), dtype_of<T>);
}

TensorOptions beside(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()), options.requires_grad};
}

std::int64_t arange_count(Scalar start, Scalar stop, Scalar step, bool is_exact) {
  const auto [first, last, stride] = std::array{start.to<double>(), stop.to<double>(), step.to<double>()};
  const double steps = std::ceil((last - first) / stride);
  if (stride == 0 || !std::isfinite(stride) || !(steps >= 0) || (last - first) * stride < 0) {
    fail<ValueError>("arange: a step of {} does not lead from {} to {}", stride, first, last);
  }
  if (steps >= 0x1p60) fail<ShapeError>("arange: the size of {} to {} by {} overflows 64 bits", first, last, stride);
  if (!is_exact) return static_cast<std::int64_t>(steps);
  const __int128_t distance = __int128_t{stop.to<std::int64_t>()} - start.to<std::int64_t>();
  const auto by = step.to<std::int64_t>();
  return static_cast<std::int64_t>(std::max<__int128_t>((distance + by - (by > 0 ? 1 : -1)) / by, 0));
}

Tensor triangle_indices(const char* op, const Shape& matrix, std::int64_t diagonal, bool is_upper,
                        const TensorOptions& options) {
  const std::int64_t rows = checked_count(op, matrix) == 0 ? 0 : matrix[0];
  const std::int64_t shift = std::clamp(diagonal, -matrix[0], matrix[1]) + (is_upper ? 0 : 1);
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t edge = std::clamp<std::int64_t>(row + shift, 0, matrix[1]);
    count += is_upper ? matrix[1] - edge : edge;
  }
  const NewTensor made(op, {2, count}, options, int64);
  require_integer(op, made.dtype(), "the indices");
  require_fits(op, std::max(matrix[0], matrix[1]) - 1, made.dtype());
  const Tensor edges = clamp(arange(rows, {.device = options.device}) + shift, 0, matrix[1]);
  const Tensor ends = cumsum(is_upper ? matrix[1] - edges : edges, 0);
  const Tensor positions = arange(count, {.device = options.device});
  const Tensor row = searchsorted(ends, positions, {.right = true});
  const Tensor column = positions - index_select(is_upper ? ends - matrix[1] : ends - edges, 0, row);
  return cast(stack({row, column}), made.dtype());
}

}  // namespace

Tensor tensor(const NestedList& values, const TensorOptions& options) {
  if (!values.imaginary_parts.empty()) {
    std::vector<double> parts(2 * values.numbers.size());
    for (std::size_t i = 0; i < values.numbers.size(); ++i) parts[2 * i] = values.numbers[i].to<double>();
    for (std::size_t i = 0; i < values.imaginary_parts.size(); ++i) parts[2 * i + 1] = values.imaginary_parts[i];
    return NewTensor("tensor", values.shape, options, complex_dtype(get_default_dtype()))
        .copied_from(parts.data(), complex128);
  }
  const NewTensor made("tensor", values.shape, options, dtype_for(values.numbers));
  for (const Scalar& value : values.numbers) require_fits("tensor", value, made.dtype());
  if (made.dtype() == float32) return from_numbers<float>(made, values.numbers);
  if (is_inexact(made.dtype()) || made.dtype() == bool_) return from_numbers<double>(made, values.numbers);
  return from_numbers<std::int64_t>(made, values.numbers);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return NewTensor("empty", shape, options).uninitialized();
}

Tensor empty_strided(const Shape& shape, const Strides& strides, const TensorOptions& options) {
  const std::int64_t length = checked_reach("empty_strided", shape, strides);
  if (checked_count("empty_strided", shape) > 0 && (is_broadcast(shape, strides) || overlaps_itself(shape, strides))) {
    fail<ValueError>("empty_strided: strides {} make the elements of shape {} overlap", strides, shape);
  }
  const View line = view_of(NewTensor("empty_strided", {length}, options).uninitialized());
  const Tensor result = make_tensor({line.storage, shape, strides, 0, line.dtype});
  return options.requires_grad ? result.requires_grad_() : result;
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  return NewTensor("zeros", shape, options).filled_with(0);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  return NewTensor("ones", shape, options).filled_with(1);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return NewTensor("full", shape, options, dtype_for({&value, 1})).filled_with(value);
}

Tensor empty_like(const Tensor& x, const TensorOptions& options) {
  return NewTensor("empty_like", x, options).uninitialized();
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  return NewTensor("zeros_like", x, options).filled_with(0);
}

Tensor ones_like(const Tensor& x, const TensorOptions& options) {
  return NewTensor("ones_like", x, options).filled_with(1);
}

Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options) {
  return NewTensor("full_like", x, options).filled_with(value);
}

Tensor arange(Scalar stop, const TensorOptions& options) { return arange(0, stop, 1, options); }

Tensor arange(Scalar start, Scalar stop, const TensorOptions& options) { return arange(start, stop, 1, options); }

Tensor arange(Scalar start, Scalar stop, Scalar step, const TensorOptions& options) {
  static const Formula& formula =
      builtin("arange", [](const Expr& i, const Expr& first, const Expr& stride) { return first + stride * i; });
  const DType dtype = promote_types(dtype_for(std::array{start, stop, step}), int64);
  const NewTensor made("arange", {arange_count(start, stop, step, dtype == int64)}, options, dtype);
  require_numeric("arange", made.dtype(), "the dtype");
  const bool is_whole = !is_inexact(made.dtype());
  if (is_whole && dtype != int64) {
    // Truncating each element instead would make uneven steps, and repeat 0.
    for (const Scalar& value : {start, step}) require_fits("arange", value, int64);
    if (step.to<std::int64_t>() == 0) {
      fail<ValueError>("arange: a step of {} is 0 as {}; make reals, and convert them", step.to<double>(),
                       made.dtype());
    }
    start = start.to<std::int64_t>();
    step = step.to<std::int64_t>();
  }
  return made.computed(formula, is_whole || dtype == int64 ? int64 : float64,
                       {position_operand(made.shape()), number(start), number(step)});
}

Tensor linspace(double start, double stop, std::int64_t count, const TensorOptions& options) {
  static const Formula& formula =
      builtin("linspace", [](const Expr& i, const Expr& first, const Expr& last, const Expr& gaps) {
        // Each half counts from its own end, so that both ends are exact.
        const Expr step = (last - first) / maximum(gaps, 1);
        return where(2 * i <= gaps, first + step * i, last - step * (gaps - i));
      });
  const NewTensor made("linspace", {count}, options);
  require_numeric("linspace", made.dtype(), "the dtype");
  if (!is_inexact(made.dtype())) {
    start = std::trunc(start);
    stop = std::trunc(stop);
  }
  return made.computed(formula, float64, {position_operand({count}), number(start), number(stop), number(count - 1)});
}

Tensor logspace(double start, double stop, std::int64_t count, double base, const TensorOptions& options) {
  static const Formula& formula = builtin("logspace", [](const Expr& a, const Expr& b) { return pow(a, b); });
  const NewTensor made("logspace", {count}, options);
  require_numeric("logspace", made.dtype(), "the dtype");
  return made.computed(formula, float64, {number(base), linspace(start, stop, count, {float64, options.device})});
}

Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, const TensorOptions& options) {
  return triangle_indices("tril_indices", {rows, columns}, diagonal, false, options);
}

Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, const TensorOptions& options) {
  return triangle_indices("triu_indices", {rows, columns}, diagonal, true, options);
}

Tensor eye(std::int64_t size, const TensorOptions& options) { return eye(size, size, options); }

Tensor eye(std::int64_t rows, std::int64_t columns, const TensorOptions& options) {
  static const Formula& formula = builtin("eye", [](const Expr& column_minus_row) { return column_minus_row == 0; });
  const NewTensor made("eye", {rows, columns}, options);
  return made.computed(formula, int64, {position_operand(made.shape(), {-1, 1})});
}

Tensor one_hot(const Tensor& labels, std::int64_t classes) {
  static const Formula& formula = builtin("one_hot", [](const Expr& label, const Expr& position, const Expr& count) {
    return checked_index(label, count) == position;
  });
  require_integer("one_hot", labels.dtype(), "the labels");
  if (classes == -1) {
    const HostRead reading("one_hot without a number of classes");
    if (labels.numel() == 0) fail<ValueError>("one_hot: there are no labels to count the classes from");
    classes = std::max<std::int64_t>(amax(labels).item<std::int64_t>(), 0) + 1;
  }
  if (classes < 1) fail<ValueError>("one_hot: the number of classes must be positive, not {}", classes);
  Shape shape = labels.shape();
  shape.push_back(classes);
  checked_count("one_hot", shape);
  return formula(Domain{shape, int64}, {labels.unsqueeze(-1), position_operand({classes}), number(classes)});
}

Tensor Tensor::new_empty(const Shape& shape, const TensorOptions& options) const {
  return empty(shape, beside(*this, options));
}

Tensor Tensor::new_zeros(const Shape& shape, const TensorOptions& options) const {
  return zeros(shape, beside(*this, options));
}

Tensor Tensor::new_ones(const Shape& shape, const TensorOptions& options) const {
  return ones(shape, beside(*this, options));
}

Tensor Tensor::new_full(const Shape& shape, Scalar value, const TensorOptions& options) const {
  return full(shape, value, beside(*this, options));
}

}  // namespace tenon
