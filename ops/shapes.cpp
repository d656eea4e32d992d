// Tiling, stacking and shuffling, in terms of the other ops.

#include "ops/composition.hpp"
#include "ops/images.hpp"
#include "runtime/recorder.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>
#include <tenon/ops/shapes.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* bad_repeats = "repeat_interleave: a count is negative, or their sum is not output_size";

TensorList with_least_rank(TensorList tensors, std::int64_t rank) {
  for (Tensor& x : tensors) {
    while (x.dim() < rank) x = x.unsqueeze(0);
  }
  return tensors;
}

/// Sees the last three axes as `split`, puts those five in `order`, and gives a copy whose last three are `joined`.
Tensor reshuffled(const Tensor& x, const Shape& split, const Axes& order, const Shape& joined) {
  const std::size_t first = x.shape().size() - 3;
  const Tensor blocks = reshaped(x, spliced(x.shape(), first, 3, split));
  const Tensor moved = movedim(blocks, order, {-5, -4, -3, -2, -1});
  return reshaped(moved.is_contiguous() ? cloned(moved) : as_contiguous(moved), spliced(x.shape(), first, 3, joined));
}

void check_shuffle(const char* op, const Tensor& x, std::int64_t factor) {
  if (factor < 1 || factor > 1 << 20)
    fail<ValueError>("{}: the factor must be from 1 to {}, not {}", op, 1 << 20, factor);
  if (x.dim() < 3) fail<ShapeError>("{}: input {} must be [..., C, H, W]", op, x.shape());
}

}  // namespace

Tensor tile(const Tensor& x, const Shape& counts) {
  Shape all = counts;
  while (std::ssize(all) < x.dim()) all.insert_at(0, 1);
  return repeat(x, all);
}

Tensor repeat_interleave(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis) {
  const char* const op = "repeat_interleave";
  if (count < 0) fail<ValueError>("{}: the count must not be negative, but is {}", op, count);
  const Tensor source = axis ? with_an_axis(x) : x.flatten();
  const std::int64_t along = axis_of(op, axis.value_or(0), source);
  const std::int64_t size = source.size(along);
  const Tensor repeated = expand(source.unsqueeze(along + 1), spliced(source.shape(), along, 1, {size, count}));
  return reshaped(cloned(repeated), with_size(source.shape(), along, size * count));
}

Tensor repeat_interleave(const Tensor& x, const Tensor& counts, std::optional<std::int64_t> axis,
                         const RepeatInterleaveOptions& options) {
  const char* const op = "repeat_interleave";
  require_integer(op, counts.dtype(), "the counts");
  const Tensor source = axis ? with_an_axis(x) : x.flatten();
  const std::int64_t along = axis_of(op, axis.value_or(0), source);
  const std::int64_t size = source.size(along);
  if (counts.dim() > 1 || (counts.numel() != 1 && counts.numel() != size)) {
    fail<ShapeError>("{}: counts {} must be one, or one for each of {} positions", op, counts.shape(), size);
  }
  const Tensor each = expanded(with_an_axis(counts), {size});
  const Tensor total = each.sum();
  const auto read_total = [&] {
    const HostRead reading("repeat_interleave without output_size");
    return total.item<std::int64_t>();
  };
  const std::int64_t length = options.output_size ? *options.output_size : std::max<std::int64_t>(read_total(), 0);
  const Tensor ends = checked_by<bad_repeats>((each >= 0) & (total == length), cumsum(each, 0));
  return index_select(source, along, searchsorted(ends, arange(length, {.device = ends.device()}), {.right = true}));
}

Tensor hstack(const TensorList& tensors) {
  const TensorList pieces = with_least_rank(tensors, 1);
  return cat(pieces, !pieces.empty() && pieces[0].dim() > 1 ? 1 : 0);
}

Tensor vstack(const TensorList& tensors) { return cat(with_least_rank(tensors, 2)); }

Tensor diag(const Tensor& x, std::int64_t offset) {
  if (x.dim() != 1 && x.dim() != 2) fail<ShapeError>("diag: shape {} is neither a vector nor a matrix", x.shape());
  return x.dim() == 1 ? diag_embed(x, offset) : cloned(x.diagonal(offset));
}

Tensor diag_embed(const Tensor& x, std::int64_t offset, std::int64_t a, std::int64_t b) {
  if (x.dim() == 0) fail<ShapeError>("diag_embed: shape [] has no axis for the diagonal");
  if (offset < -INT32_MAX || offset > INT32_MAX) fail<ShapeError>("diag_embed: offset {} is too large", offset);
  const std::size_t rows = checked_new_axis("diag_embed", a, x.shape());
  const std::size_t columns = checked_new_axis("diag_embed", b, x.shape());
  if (rows == columns) fail<ShapeError>("diag_embed: {} and {} are the same axis of the result", a, b);
  Shape shape = x.shape();
  shape.pop_back();
  for (const std::size_t axis : {std::min(rows, columns), std::max(rows, columns)})
    shape.insert_at(axis, x.size(-1) + std::abs(offset));
  Tensor result = x.new_zeros(shape);
  result.diagonal(offset, a, b) = x;
  return result;
}

Tensor pixel_shuffle(const Tensor& x, std::int64_t factor) {
  check_shuffle("pixel_shuffle", x, factor);
  if (x.size(-3) % (factor * factor) != 0) {
    fail<ShapeError>("pixel_shuffle: the channels of input {} do not divide by {} squared", x.shape(), factor);
  }
  const auto [channels, height, width] = std::array{x.size(-3) / factor / factor, x.size(-2), x.size(-1)};
  const Axes order{-5, -2, -4, -1, -3};
  if (format_of(x) == channels_last) {
    return reshuffled(x.movedim(1, 3), {height, width, channels, factor, factor}, order,
                      {height * factor, width * factor, channels})
        .movedim(3, 1);
  }
  return reshuffled(x, {channels, factor, factor, height, width}, order, {channels, height * factor, width * factor});
}

Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor) {
  check_shuffle("pixel_unshuffle", x, factor);
  if (x.size(-2) % factor != 0 || x.size(-1) % factor != 0) {
    fail<ShapeError>("pixel_unshuffle: the sides of input {} do not divide by {}", x.shape(), factor);
  }
  const auto [channels, height, width] = std::array{x.size(-3), x.size(-2) / factor, x.size(-1) / factor};
  const Axes order{-5, -3, -1, -4, -2};
  if (format_of(x) == channels_last) {
    return reshuffled(x.movedim(1, 3), {height, factor, width, factor, channels}, order,
                      {height, width, channels * factor * factor})
        .movedim(3, 1);
  }
  return reshuffled(x, {channels, height, factor, width, factor}, order, {channels * factor * factor, height, width});
}

Tensor pad_sequence(const TensorList& sequences, const PadSequenceOptions& options) {
  if (sequences.empty()) fail<ValueError>("pad_sequence: there are no sequences");
  std::int64_t longest = 0;
  for (const Tensor& x : sequences) {
    if (x.dim() == 0 || with_size(x.shape(), 0, 0) != with_size(sequences[0].shape(), 0, 0)) {
      fail<ShapeError>("pad_sequence: shapes {} and {} may differ only in their first axis, and need one",
                       sequences[0].shape(), x.shape());
    }
    longest = std::max(longest, x.size(0));
  }
  TensorList padded;
  for (const Tensor& x : sequences) {
    Shape widths;
    widths.resize(2 * x.dim(), 0);
    widths[widths.size() - (options.padding_side == PaddingSide::Left ? 2 : 1)] = longest - x.size(0);
    padded.push_back(pad(x, widths, {.value = options.padding_value}));
  }
  return stack(padded, options.batch_first ? 0 : 1);
}

}  // namespace tenon
