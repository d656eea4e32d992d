// Sums, means and maxima of bags of embeddings.

#include "ops/composition.hpp"
#include "ops/gathering.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/searching.hpp>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* bag_op = "embedding_bag";
constexpr const char* bad_offsets = "embedding_bag: the offsets must rise from 0, and not pass the number of indices";

struct Bags {
  std::int64_t count;
  Tensor of_index;  ///< `count` for an index that is in none.
};

Bags bags_of(const Tensor& indices, const EmbeddingBagOptions& options) {
  const Tensor& offsets = options.offsets;
  const Tensor positions = arange(indices.numel(), {.device = indices.device()});
  if (indices.dim() == 2 && !offsets.defined()) {
    return {indices.size(0), floor_divide(positions, std::max<std::int64_t>(indices.size(1), 1))};
  }
  if (indices.dim() != 1 || !offsets.defined() || offsets.dim() != 1 ||
      (options.include_last_offset && offsets.numel() == 0)) {
    fail<ShapeError>("{}: indices {} must be a matrix without offsets, or a vector with a vector of them", bag_op,
                     indices.shape());
  }
  require_integer(bag_op, offsets.dtype(), "the offsets");
  const std::int64_t count = offsets.numel() - (options.include_last_offset ? 1 : 0);
  if (offsets.numel() == 0) return {0, zeros_like(positions)};
  const Tensor starts = cast(offsets, int64);
  const Tensor rises = diff(pad(starts, {0, 1}, {.value = indices.numel()})) >= 0;
  return {count, searchsorted(checked_by<bad_offsets>(rises & (starts[0] == 0), starts).slice(0, 1), positions,
                              {.right = true})};
}

}  // namespace

Tensor embedding_bag(const Tensor& indices, const Tensor& weight, const EmbeddingBagOptions& options) {
  require_floating(bag_op, weight.dtype(), "the weight");
  const bool has_equal_bags = indices.dim() == 2 && !options.offsets.defined() && !options.padding_idx &&
                              options.mode != BagMode::Max && indices.size(1) > 0;
  auto [count, bags] = has_equal_bags ? Bags{indices.size(0)} : bags_of(indices, options);
  const Tensor flat = indices.flatten();
  Tensor rows = in_register_type(embedding(flat, weight, {options.padding_idx}));
  if (const Tensor& factors = options.per_sample_weights; factors.defined()) {
    if (options.mode != BagMode::Sum) fail<ValueError>("{}: per_sample_weights are only for BagMode::Sum", bag_op);
    if (factors.shape() != indices.shape()) {
      fail<ShapeError>("{}: per_sample_weights {} must have the shape of the indices, {}", bag_op, factors.shape(),
                       indices.shape());
    }
    rows = rows * cast(factors, rows.dtype()).flatten().unsqueeze(1);
  }
  if (has_equal_bags) {
    rows = reshaped(rows, {count, indices.size(1), weight.size(1)});
    return cast(options.mode == BagMode::Mean ? rows.mean(1) : rows.sum(1), weight.dtype());
  }
  if (const std::optional<std::int64_t> padding = options.padding_idx) {
    bags = where(flat == (*padding < 0 ? *padding + weight.size(0) : *padding), count, bags);
  }

  const Shape shape{count + 1, weight.size(1)};
  const Tensor index = spread(bags, 0, shape);
  Tensor totals = options.mode == BagMode::Max ? scatter_reduce(rows.new_zeros(shape), 0, index, rows,
                                                                ScatterReduction::Amax, {.include_self = false})
                                               : scattered_sum(bag_op, shape, 0, index, rows);
  if (options.mode == BagMode::Mean)
    totals = totals / maximum(scattered_sum(bag_op, {count + 1}, 0, bags, ones_like(bags)), 1).unsqueeze(1);
  return cast(totals.narrow(0, 0, count), weight.dtype());
}

}  // namespace tenon
