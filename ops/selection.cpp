// Turns any list of indices into a view, and then into one linear index for a gather or a scatter.

#include "ops/selection.hpp"
#include "autograd/aliasing.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon::detail {

namespace {

using EntryKind = Index::Kind;

std::int64_t axes_used_by(const Index& entry) {
  if (entry.kind == EntryKind::Picks && entry.picks.dtype() == bool_) return entry.picks.dim();
  return entry.kind == EntryKind::Ellipsis || entry.kind == EntryKind::NewAxis ? 0 : 1;
}

Expr counted_from_front(const Expr& position, const Expr& size) {
  return where(position < 0 && position >= -size, position + size, position);
}

}  // namespace

Tensor from_front(const Tensor& positions, std::int64_t size) {
  static const Formula& formula = builtin("index", counted_from_front);
  return formula(Domain{positions.shape(), int64}, {positions, number(size)});
}

Selection::Selection(const char* op, const Tensor& x, std::span<const Index> entries) : op_(op), view_(x) {
  const std::int64_t ellipses = std::ranges::count(entries, EntryKind::Ellipsis, &Index::kind);
  std::int64_t named = 0;
  for (const Index& entry : entries) named += axes_used_by(entry);
  if (ellipses > 1) fail<ValueError>("{}: there may be one ellipsis, not {}", op, ellipses);
  if (named > x.dim()) fail<ShapeError>("{}: {} indices are too many for shape {}", op, named, x.shape());

  std::int64_t axis = 0;
  for (const Index& entry : entries) {
    switch (entry.kind) {
      case EntryKind::Position: view_ = view_.select(axis, entry.position); break;
      case EntryKind::Range: view_ = view_.slice(axis++, entry.range.start, entry.range.stop, entry.range.step); break;
      case EntryKind::Ellipsis: axis += x.dim() - named; break;
      case EntryKind::NewAxis: view_ = view_.unsqueeze(axis++); break;
      case EntryKind::Picks: pick(entry.picks, axis); break;
    }
  }

  // The picks keep their place unless a slice parts them. A single position parts nothing, as a number would not.
  std::optional<std::size_t> place;
  const Picked* next = picked_.data();
  for (axis = 0; axis < view_.dim(); ++axis) {
    if (next == picked_.data() + picked_.size() || next->axis != axis) {
      others_.push_back(axis);
      shape_.push_back(view_.size(axis));
    } else if (const Tensor& positions = (next++)->positions; positions.dim() > 0) {
      broadcast_into(op, picks_shape_, positions.shape());
      place = place.value_or(others_.size()) == others_.size() ? others_.size() : 0;
    }
  }
  picks_at_ = place.value_or(picked_.empty() ? 0 : picked_[0].axis);
  shape_ = spliced(shape_, picks_at_, 0, picks_shape_);
  checked_count(op, shape_);
}

void Selection::pick(const Tensor& picks, std::int64_t& axis) {
  if (picks.dtype() != bool_) {
    require_integer(op_, picks.dtype(), "the positions");
    return picked_.push_back({axis++, picks});
  }
  if (picks.dim() == 0) view_ = view_.unsqueeze(axis);
  if (!std::equal(picks.shape().begin(), picks.shape().end(), view_.shape().begin() + axis)) {
    fail<ShapeError>("{}: mask {} does not match the axes of {} from {} on", op_, picks.shape(), view_.shape(), axis);
  }
  const Tensor positions = true_positions(op_, picks);
  const Shape joined = spliced(view_.shape(), axis, picks.dim(), {picks.numel()});
  if (picks.dim() < 2 || reshaped_strides(view_.shape(), view_.strides(), joined)) {
    if (picks.dim() > 1) view_ = reshaped(view_, joined);
    return picked_.push_back({axis++, positions});
  }
  const Strides steps = contiguous_strides(picks.shape());
  for (std::int64_t i = 0; i < picks.dim(); ++i) {
    picked_.push_back({axis++, remainder(floor_divide(positions, steps[i]), picks.size(i))});
  }
}

/// A GPU goes on after a bad position, so that makes the sum negative, which it then skips.
Tensor Selection::linear_index(const Strides& strides) const {
  static const Formula& add_axis =
      builtin("index", [](const Expr& sum, const Expr& given, const Expr& size, const Expr& stride) {
        const Expr position = checked_index(counted_from_front(given, size), size);
        return where(position >= 0 && position < size && sum >= 0, sum + position * stride, INT64_MIN / 2);
      });
  Tensor sum = number(0);
  for (const auto& [axis, positions] : picked_) {
    sum = add_axis(Domain{picks_shape_, int64}, {sum, positions, number(view_.size(axis)), number(strides[axis])});
  }
  return sum;
}

Selection::Lookup Selection::lookup() const {
  const std::int64_t first = picked_.front().axis;
  const std::size_t count = picked_.size();
  const AxisMask picked_axes = axis_bit(first + count) - axis_bit(first);
  const Shape joined = spliced(view_.shape(), first, count, {reduced_count(view_.shape(), picked_axes)});
  const bool are_adjacent = picked_.back().axis + 1 == first + std::ssize(picked_);
  if (are_adjacent && reshaped_strides(view_.shape(), view_.strides(), joined)) {
    // Whole slabs move, each by one position.
    Shape sizes = view_.shape();
    std::fill(sizes.begin() + first + count, sizes.end(), 1);
    const Tensor positions =
        count == 1 ? from_front(picked_[0].positions, joined[first]) : linear_index(contiguous_strides(sizes));
    return {reshaped(view_, joined), static_cast<std::size_t>(first), spread(positions, first, joined)};
  }

  const bool is_own = is_dense(view_.shape(), view_.strides());
  const Tensor dense = is_own ? view_ : as_contiguous(view_);
  Strides steps;
  for (const std::int64_t axis : others_) steps.push_back(dense.stride(axis));
  Shape zeros;
  zeros.resize(picks_shape_.size(), 0);
  const Tensor starts =
      aligned_at(linear_index(dense.strides()), std::ssize(picks_shape_) - 1 + static_cast<std::int64_t>(picks_at_),
                 std::ssize(shape_));
  const Tensor offsets = position_operand(shape_, spliced(steps, picks_at_, 0, zeros));
  Axes in_memory;
  while (std::ssize(in_memory) < dense.dim()) in_memory.push_back(std::ssize(in_memory));
  std::ranges::sort(in_memory, std::greater(), [&](std::int64_t axis) { return dense.stride(axis); });
  return {dense.permute(in_memory).flatten(), 0, addition()(Domain{shape_, int64}, {starts, offsets}).flatten(),
          is_own ? Tensor() : dense};
}

Tensor Selection::read() const {
  if (is_view()) return view_;
  const Lookup found = lookup();
  return reshaped(gathered(op_, found.table, found.axis, found.index), shape_);
}

void Selection::write(const char* op, Tensor values, bool accumulate) const {
  check_writable(op, view_);
  while (values.dim() > std::ssize(shape_) && values.size(0) == 1) values = values[0];
  if (!broadcasts_to(values.shape(), shape_))
    fail<ShapeError>("{}: shape {} does not broadcast to {}", op, values.shape(), shape_);
  if (is_view()) return static_cast<void>(accumulate ? view_.add_(values) : view_.copy_(values));
  const Lookup found = lookup();
  scatter_into(op, found.table, found.axis, found.index, reshaped(expanded(values, shape_), found.index.shape()),
               accumulate);
  if (found.copy.defined()) view_.copy_(found.copy);
}

}  // namespace tenon::detail
