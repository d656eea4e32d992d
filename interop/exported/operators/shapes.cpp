// Views, conversions, and the ops that join or rearrange elements.

#include "interop/exported/operator.hpp"
#include "ops/composition.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/shapes.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon::detail::exported {
namespace {

/// `reshape`, since Tenon's strides may not allow PyTorch's view. A copy would lose a later write.
Tensor viewed(const Call& c) { return c.node().is_written_view ? view(c[0], c.sizes(1)) : reshape(c[0], c.sizes(1)); }

Tensor in_memory_format(const Tensor& x, std::int64_t format) {
  constexpr std::int64_t contiguous = 1, channels_last_2d = 2, channels_last_3d = 3;
  if (format == channels_last_2d || format == channels_last_3d) return movedim(movedim(x, 1, -1).contiguous(), -1, 1);
  return format == contiguous ? x.contiguous() : x;
}

/// PyTorch drops an imaginary part, where Tenon asks for a choice.
Tensor as_dtype(const Tensor& x, DType dtype) {
  if (!x.is_complex() || is_complex(dtype)) return x.to(dtype);
  return dtype == bool_ ? x != 0 : real(x).to(dtype);
}

/// Takes `self dtype copy memory_format`.
Tensor converted(const Call& c) {
  const DType dtype = c.is_tensor(1) ? c[1].dtype() : c.maybe_dtype(1).value_or(c[0].dtype());
  const Tensor x = in_memory_format(as_dtype(c[0], dtype), c.integer(3));
  return c.flag(2) && x.is_same(c[0]) ? x.clone() : x;
}

Tensor copy_of(Tensor source, const Shape& shape) {
  while (source.shape().size() > shape.size() && source.size(0) == 1) source = source[0];
  return source.expand(shape);
}

Tensor with_reversed_axes(const Tensor& x) {
  Axes order;
  for (std::int64_t axis = x.dim(); axis-- > 0;) order.push_back(axis);
  return permute(x, order);
}

Tensor with_at_least(const Tensor& x, std::int64_t rank) {
  if (x.dim() >= rank) return x;
  return with_at_least(x.unsqueeze(x.dim() == 2 ? 2 : 0), rank);
}

TensorList each_with_at_least(const Call& c, std::int64_t rank) {
  TensorList tensors = c.is_list(0) ? c.tensors(0) : TensorList{c[0]};
  for (Tensor& x : tensors) x = with_at_least(x, rank);
  return tensors;
}

std::vector<Tensor> split_evenly_or_at(const Call& c, std::int64_t axis) {
  if (c.is_tensor(1) && c[1].dim() == 1) return tensor_split(c[0], Shape(c[1].to_vector<std::int64_t>()), axis);
  return c.is_list(1) ? tensor_split(c[0], c.sizes(1), axis) : tensor_split(c[0], c.integer(1), axis);
}

/// PyTorch skips empty vectors, whatever the rank of the rest.
Tensor concatenated(const TensorList& tensors, std::int64_t axis) {
  TensorList kept;
  for (const Tensor& x : tensors) {
    if (x.shape() != Shape{0}) kept.push_back(x);
  }
  return kept.empty() ? cat(tensors) : cat(kept, axis);
}

Tensor stacked_as_columns(TensorList tensors) {
  for (Tensor& x : tensors) x = x.dim() < 2 ? x.reshape({x.numel(), 1}) : x;
  return hstack(tensors);
}

Tensor block_diagonal(const TensorList& blocks) {
  std::int64_t columns = 0, before = 0;
  for (const Tensor& block : blocks) columns += with_at_least(block, 2).size(1);
  TensorList rows;
  for (const Tensor& block : blocks) {
    const std::int64_t width = with_at_least(block, 2).size(1);
    rows.push_back(pad(with_at_least(block, 2), {before, columns - before - width}));
    before += width;
  }
  return cat(rows);
}

Tensor cartesian_product(const TensorList& vectors) {
  if (vectors.size() == 1) return vectors[0];
  return flatten(stack(meshgrid(vectors), -1), 0, -2);
}

Tensor rotated(const Call& c) {
  const Axes axes = c.axes(2);
  if (axes.size() != 2) c.refuse(2, "two axes");
  Tensor x = c[0];
  for (std::int64_t turn = 0; turn < (c.integer(1) % 4 + 4) % 4; ++turn)
    x = transpose(flip(x, axes[1]), axes[0], axes[1]);
  return x;
}

Tensor padded(const Call& c, PadMode mode) { return pad(c[0], c.sizes(1), {mode, c.has(2) ? c.number(2) : 0}); }

Tensor interleaved(const Call& c) {
  if (c.is_tensor(1)) return repeat_interleave(c[0], c[1], c.maybe_integer(2), {c.maybe_integer(3)});
  return repeat_interleave(c[0], c.integer(1), c.maybe_integer(2));
}

Tensor summed_to(const Tensor& x, const Shape& shape) {
  if (!broadcasts_to(shape, x.shape())) fail<ShapeError>("sum_to_size: {} does not expand to {}", shape, x.shape());
  return sum_to(x, shape);
}

/// What fits of the old elements, in row-major order.
Tensor resized(const Tensor& x, const Shape& shape) {
  return pad(x.flatten(), {0, checked_count("resize", shape) - x.numel()}).reshape(shape);
}

}  // namespace

Operators shape_operators() {
  using enum Operator::Kind;
  static constexpr Operator table[] = {
      {"view _unsafe_view", "self size", [](Call& c) { return viewed(c); }, View},
      {"view", "self dtype", [](Call& c) { return c[0].view(c.result_dtype()); }, Strided},
      {"reshape _reshape_alias", "self shape|size stride?", [](Call& c) { return reshape(c[0], c.sizes(1)); }, View},
      {"view_as reshape_as", "self other", [](Call& c) { return c[0].reshape_as(c[1]); }, View},
      {"flatten ravel", "self start_dim=0 end_dim=-1",
       [](Call& c) { return flatten(c[0], c.integer(1), c.integer(2)); }, View},
      {"unflatten", "self dim sizes", [](Call& c) { return unflatten(c[0], c.integer(1), c.sizes(2)); }, View},
      {"squeeze", "self dim?", [](Call& c) { return c.has(1) ? squeeze(c[0], c.axes(1)) : squeeze(c[0]); }, View},
      {"unsqueeze", "self dim", [](Call& c) { return unsqueeze(c[0], c.integer(1)); }, View},
      {"atleast_1d", "self|tensors", [](Call& c) { return each_with_at_least(c, 1); }, View},
      {"atleast_2d", "self|tensors", [](Call& c) { return each_with_at_least(c, 2); }, View},
      {"atleast_3d", "self|tensors", [](Call& c) { return each_with_at_least(c, 3); }, View},
      {"transpose swapaxes swapdims", "self dim0|axis0 dim1|axis1",
       [](Call& c) { return transpose(c[0], c.integer(1), c.integer(2)); }, View},
      {"t numpy_T", "self", [](Call& c) { return with_reversed_axes(c[0]); }, View},
      {"mT", "self", [](Call& c) { return c[0].mT(); }, View},
      {"mH adjoint matrix_H", "self", [](Call& c) { return c[0].mH(); }, View},
      {"permute", "self dims", [](Call& c) { return permute(c[0], c.axes(1)); }, View},
      {"movedim moveaxis", "self source destination", [](Call& c) { return movedim(c[0], c.axes(1), c.axes(2)); },
       View},
      {"expand broadcast_to", "self size", [](Call& c) { return expand(c[0], c.sizes(1)); }, View},
      {"expand_as", "self other", [](Call& c) { return c[0].expand_as(c[1]); }, View},
      {"broadcast_tensors", "tensors", [](Call& c) { return broadcast_tensors(c.tensors(0)); }, View},
      {"meshgrid", "tensors indexing='ij'",
       [](Call& c) { return meshgrid(c.tensors(0), {c.choice<MeshIndexing>(1, {"ij", "xy"})}); }, View},
      {"slice", "self dim=0 start? end? step=1",
       [](Call& c) { return slice(c[0], c.integer(1), c.maybe_integer(2), c.maybe_integer(3), c.integer(4)); }, View},
      {"narrow", "self dim start length",
       [](Call& c) { return narrow(c[0], c.integer(1), c.integer(2), c.integer(3)); }, View},
      {"select", "self dim index", [](Call& c) { return select(c[0], c.integer(1), c.integer(2)); }, View},
      {"diagonal", "self offset=0 dim1=0 dim2=1",
       [](Call& c) { return diagonal(c[0], c.integer(1), c.integer(2), c.integer(3)); }, View},
      {"linalg_diagonal", "A offset=0 dim1=-2 dim2=-1",
       [](Call& c) { return diagonal(c[0], c.integer(1), c.integer(2), c.integer(3)); }, View},
      {"split unsafe_split split_with_sizes unsafe_split_with_sizes", "self split_size|split_sizes dim=0",
       [](Call& c) {
         return c.is_list(1) ? split(c[0], c.sizes(1), c.integer(2)) : split(c[0], c.integer(1), c.integer(2));
       },
       View},
      {"chunk unsafe_chunk", "self chunks dim=0",
       [](Call& c) {
         const bool is_empty = c[0].size(c.integer(2)) == 0;
         return is_empty ? tensor_split(c[0], c.integer(1), c.integer(2)) : chunk(c[0], c.integer(1), c.integer(2));
       },
       View},
      {"tensor_split vsplit", "self sections|indices|tensor_indices_or_sections dim=0",
       [](Call& c) { return split_evenly_or_at(c, c.integer(2)); }, View},
      {"hsplit", "self sections|indices", [](Call& c) { return split_evenly_or_at(c, c[0].dim() == 1 ? 0 : 1); }, View},
      {"dsplit", "self sections|indices", [](Call& c) { return split_evenly_or_at(c, 2); }, View},
      {"unbind", "self dim=0", [](Call& c) { return unbind(c[0], c.integer(1)); }, View},
      {"unfold", "self dimension|dim size step",
       [](Call& c) { return unfold(c[0], c.integer(1), c.integer(2), c.integer(3)); }, View},
      {"as_strided", "self size stride storage_offset?",
       [](Call& c) { return as_strided(c[0], c.sizes(1), c.sizes(2), c.maybe_integer(3)); }, Strided},
      {"alias lift lift_fresh positive resolve_conj resolve_neg", "self", [](Call& c) { return c[0]; }, View},
      {"detach data", "self", [](Call& c) { return c[0].detach(); }, View},

      {"contiguous", "self memory_format=1", [](Call& c) { return in_memory_format(c[0], c.integer(1)); }, Conversion},
      {"to type_as", "self dtype|other? copy=False memory_format=4", [](Call& c) { return converted(c); }, Conversion},
      {"requires_grad pin_memory _pin_memory", "self", [](Call& c) { return c[0]; }, Conversion},
      {"_to_copy prims.convert_element_type", "self|a dtype? copy=False memory_format=4",
       [](Call& c) { return converted(c); }},
      {"clone _lazy_clone", "self memory_format=4", [](Call& c) { return in_memory_format(c[0], c.integer(1)); }},
      {"copy", "self src",
       [](Call& c) { return copy_of(c.is_tensor(1) ? as_dtype(c[1], c[0].dtype()) : c.like_self(1), c[0].shape()); }},
      {"copy_", "self src",
       [](Call& c) { return c[0].copy_(c.is_tensor(1) ? as_dtype(c[1], c[0].dtype()) : c.like_self(1)); }},
      {"resize", "self size", [](Call& c) { return resized(c[0], c.sizes(1)); }, View},
      {"resize_as", "self the_template", [](Call& c) { return resized(c[0], c[1].shape()); }, View},

      {"cat concat concatenate", "tensors dim=0", [](Call& c) { return concatenated(c.tensors(0), c.integer(1)); }},
      {"stack", "tensors dim=0", [](Call& c) { return stack(c.tensors(0), c.integer(1)); }},
      {"hstack", "tensors", [](Call& c) { return hstack(c.tensors(0)); }},
      {"vstack row_stack", "tensors", [](Call& c) { return vstack(c.tensors(0)); }},
      {"dstack", "tensors", [](Call& c) { return cat(each_with_at_least(c, 3), 2); }},
      {"column_stack", "tensors", [](Call& c) { return stacked_as_columns(c.tensors(0)); }},
      {"block_diag", "tensors", [](Call& c) { return block_diagonal(c.tensors(0)); }},
      {"cartesian_prod", "tensors", [](Call& c) { return cartesian_product(c.tensors(0)); }},
      {"pad_sequence", "sequences batch_first=False padding_value=0.0 padding_side='right'",
       [](Call& c) {
         return pad_sequence(c.tensors(0), {c.flag(1), c.number(2), c.choice<PaddingSide>(3, {"right", "left"})});
       }},
      {"pad", "self pad value? mode='constant'",
       [](Call& c) { return padded(c, c.choice<PadMode>(3, {"constant", "reflect", "replicate", "circular"})); }},
      {"constant_pad_nd", "self pad value?", [](Call& c) { return padded(c, PadMode::Constant); }},
      {"reflection_pad1d reflection_pad2d reflection_pad3d", "self padding",
       [](Call& c) { return padded(c, PadMode::Reflect); }},
      {"replication_pad1d replication_pad2d replication_pad3d", "self padding",
       [](Call& c) { return padded(c, PadMode::Replicate); }},
      {"_pad_circular", "self pad", [](Call& c) { return padded(c, PadMode::Circular); }},
      {"flip", "self dims", [](Call& c) { return c.axes(1).empty() ? c[0] : flip(c[0], c.axes(1)); }},
      {"flipud", "self", [](Call& c) { return flip(c[0], 0); }},
      {"fliplr", "self", [](Call& c) { return flip(c[0], 1); }},
      {"rot90", "self k=1 dims=[0,1]", [](Call& c) { return rotated(c); }},
      {"roll", "self shifts dims?", [](Call& c) { return roll(c[0], c.axes(1), c.axes(2)); }},
      {"repeat", "self repeats", [](Call& c) { return repeat(c[0], c.sizes(1)); }},
      {"tile", "self dims", [](Call& c) { return tile(c[0], c.sizes(1)); }},
      {"repeat_interleave", "self repeats dim? output_size?", [](Call& c) { return interleaved(c); }},
      {"repeat_interleave", "repeats output_size?",
       [](Call& c) { return repeat_interleave(arange(c[0].numel()), c[0], 0, {c.maybe_integer(1)}); }},
      {"tril", "self diagonal=0", [](Call& c) { return tril(c[0], c.integer(1)); }},
      {"triu", "self diagonal=0", [](Call& c) { return triu(c[0], c.integer(1)); }},
      {"diag", "self diagonal=0", [](Call& c) { return diag(c[0], c.integer(1)); }},
      {"diagflat", "self offset=0", [](Call& c) { return diag(c[0].flatten(), c.integer(1)); }},
      {"diag_embed", "self offset=0 dim1=-2 dim2=-1",
       [](Call& c) { return diag_embed(c[0], c.integer(1), c.integer(2), c.integer(3)); }},
      {"pixel_shuffle", "self upscale_factor", [](Call& c) { return pixel_shuffle(c[0], c.integer(1)); }},
      {"pixel_unshuffle", "self downscale_factor", [](Call& c) { return pixel_unshuffle(c[0], c.integer(1)); }},
      {"channel_shuffle native_channel_shuffle", "self groups",
       [](Call& c) { return unflatten(c[0], 1, {c.integer(1), -1}).transpose(1, 2).flatten(1, 2); }},
      {"sum_to_size", "self size",
       [](Call& c) { return summed_to(!is_inexact(c[0].dtype()) ? c[0].to(c.result_dtype()) : c[0], c.sizes(1)); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
