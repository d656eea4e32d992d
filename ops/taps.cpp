// Launches the kernel that resamples, whose gradient is its transpose, and composes the same from other ops.

#include "ops/taps.hpp"

#include "autograd/core_ops.hpp"
#include "autograd/tape.hpp"
#include "ops/composition.hpp"
#include "ops/elementwise.hpp"
#include "runtime/fallback.hpp"
#include "runtime/routing.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>

namespace tenon::detail {
namespace {

/// `x` and `shape` have the kernel's four axes.
Tensor through_taps(const char* op, OpKind kind, const Tensor& x, const Shape& shape, const TensorList& taps) {
  const Tensor images = as_contiguous(x);
  const Route route({&view_of(images)});
  const View out = route.allocate(shape, x.dtype());
  Launch launch{{kind, op, shape}, {&view_of(images)}, {&out}};
  for (const Tensor& part : taps) launch.inputs.push_back(&view_of(part));
  route.run(launch);
  const OpKind transpose = kind == OpKind::Resample ? OpKind::ResampleGradient : OpKind::Resample;
  return taped(make_tensor(out), op, images, [op, transpose, from = x.shape(), taps](const Tensor& grad) {
    return through_taps(op, transpose, grad, from, taps);
  });
}

}  // namespace

bool has_resampling_kernel(DType dtype) {
  if (dtype != float32 && dtype != float64) return false;
  const View pixel{{}, {1, 1, 1, 1}, {1, 1, 1, 1}, 0, dtype};
  const View index{{}, {1, 1}, {1, 1}, 0, int64};
  const View weight{{}, {1, 1}, {1, 1}, 0, dtype};
  return has_kernel(current_session(),
                    {{OpKind::Resample, "interpolate", pixel.shape}, {&pixel, &index, &weight}, {&pixel}});
}

Tensor resampled(const char* op, const Tensor& x, std::int64_t axis, const Taps& columns, const Taps* rows) {
  TensorList taps;
  Shape result = x.shape();
  std::int64_t first = axis + 1;
  for (const Taps* each : {&columns, rows}) {
    if (each == nullptr) continue;
    taps.push_back(as_contiguous(each->indices));
    taps.push_back(each->weights.defined() ? as_contiguous(each->weights) : ones_like(each->indices, {x.dtype()}));
    result[--first] = each->indices.size(0);
  }
  const auto with_four_axes = [&](const Shape& shape) {
    return Shape{reduced_count(shape, axis_bit(first) - 1), rows != nullptr ? shape[first] : 1, shape[axis],
                 reduced_count(shape, ~(axis_bit(axis + 1) - 1))};
  };
  const Tensor images = reshaped(as_contiguous(x), with_four_axes(x.shape()));
  return reshaped(through_taps(op, OpKind::Resample, images, with_four_axes(result), taps), result);
}

Tensor summed_taps(const Tensor& x, std::int64_t axis, const Taps& taps) {
  const Tensor windows =
      reshaped(index_select(x, axis, taps.indices.flatten()), spliced(x.shape(), axis, 1, taps.indices.shape()));
  const Tensor shares = aligned_at(taps.weights, axis + 1, windows.dim());
  return (where(shares == 0, 0, windows) * shares).sum(axis + 1);
}

Tensor blended_taps(const Tensor& x, std::int64_t axis, const Taps& taps) {
  static const Formula& blend = builtin("interpolate", [](const Expr& a, const Expr& b, const Expr& u, const Expr& v) {
    return where(u == 0, 0, a) * u + where(v == 0, 0, b) * v;
  });
  const Tensor& indices = taps.indices;
  const Tensor& weights = taps.weights;
  if (!weights.defined()) return index_select(x, axis, indices.flatten());
  const auto pixels = [&](std::int64_t tap) { return index_select(x, axis, indices.select(1, tap)); };
  const auto shares = [&](std::int64_t tap) { return aligned_at(weights.select(1, tap), axis, x.dim()); };
  const auto pair = [&](std::int64_t tap) {
    const Tensor first = pixels(tap);
    return blend(Domain{first.shape(), first.dtype()}, {first, pixels(tap + 1), shares(tap), shares(tap + 1)});
  };
  return indices.size(1) == 2 ? pair(0) : pair(0) + pair(2);
}

}  // namespace tenon::detail
