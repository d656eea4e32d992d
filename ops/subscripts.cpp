// Indexing a tensor to read and to assign, and the ops that do so on a copy.

#include "autograd/aliasing.hpp"
#include "ops/composition.hpp"
#include "ops/gathering.hpp"
#include "ops/in_place.hpp"
#include "ops/selection.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* assigning_op = "assignment by index";

constinit thread_local const Picks* latest_picks = nullptr;

const Tensor& put_by_index(const char* op, const Tensor& x, const std::vector<Index>& indices, TensorRef values,
                           bool accumulate) {
  const Tensor converted =
      is_number(*values) ? x.new_full({}, view_of(*values).scalar_value()) : cast(*values, x.dtype());
  Selection(op, x, indices).write(op, converted, accumulate);
  return x;
}

template <class Cut>
Tensor with_part_replaced(const char* op, const Tensor& x, const Tensor& source, const Cut& cut) {
  Tensor result = cloned(x);
  const Tensor part = cut(result);
  if (part.shape() != source.shape())
    fail<ShapeError>("{}: source {} must have the part's shape, {}", op, source.shape(), part.shape());
  part.copy_(source);
  return result;
}

}  // namespace

Picks::Picks(const Tensor& picks) : entries_{Index(picks)} {}
Picks::Picks(std::initializer_list<Index> entries) : entries_(entries) {}
Picks::Picks(const std::vector<Index>& entries) : entries_(entries) {}

Picks::~Picks() {
  for (const Picks** link = &latest_picks; *link != nullptr; link = &(*link)->earlier_) {
    if (*link != this) continue;
    *link = earlier_;
    return;
  }
}

Tensor Picks::pick_from(const Tensor& source, bool source_is_picked) const {
  selection_ = std::make_unique<Selection>("index", source, entries_);
  if (selection_->is_view()) return selection_->read();
  source_is_picked_ = source_is_picked;
  copy_ = selection_->read();
  earlier_ = std::exchange(latest_picks, this);
  return copy_;
}

void Picks::write_back(const Tensor& changed) {
  const Picks* origin = latest_picks;
  while (origin != nullptr && view_of(origin->copy_).storage != view_of(changed).storage) origin = origin->earlier_;
  if (origin == nullptr) return;
  origin->selection_->write(assigning_op, origin->copy_, false);
  if (origin->source_is_picked_) write_back(origin->selection_->source());
}

Tensor Tensor::index(std::initializer_list<ViewIndex> indices) const& {
  SmallVector<Index, 4> entries;
  entries.append(indices);
  return Selection("index", *this, {entries.data(), entries.size()}).read();
}

// NOLINTBEGIN(readability-const-return-type, misc-unconventional-assign-operator): see the declarations.
const Tensor Tensor::operator[](const Picks& picks) const& { return picks.pick_from(*this, false); }
const Tensor Tensor::operator[](const Picks& picks) const&& { return picks.pick_from(*this, true); }

void Tensor::operator=(const Tensor& source) const&& { Picks::write_back(overwrite(assigning_op, *this, source)); }
void Tensor::operator=(Scalar value) const&& { Picks::write_back(overwrite(assigning_op, *this, number(value))); }
// NOLINTEND(readability-const-return-type, misc-unconventional-assign-operator)

const Tensor& detail::index_put_(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                                 const IndexPutOptions& options) {
  return put_by_index("index_put_", x, indices, values, options.accumulate);
}

Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                 const IndexPutOptions& options) {
  return put_by_index("index_put", cloned(x), indices, values, options.accumulate);
}

Tensor index_fill(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& value) {
  const char* const op = "index_fill";
  const std::int64_t along = axis_of(op, axis, x);
  require_integer(op, index.dtype(), "the index");
  if (index.dim() > 1) fail<ShapeError>("{}: index {} must be a vector of positions", op, index.shape());
  // Through a mask, so that a position that repeats counts once in the value's gradient.
  const Tensor chosen = x.new_zeros({with_an_axis(x).size(along)}, {.dtype = bool_});
  put_by_index(op, chosen, {index}, number(true), false);
  return masked_fill(x, x.dim() == 0 ? chosen[0] : aligned_at(chosen, along, x.dim()), value);
}

Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<std::int64_t> axis) {
  const char* const op = "take_along_dim";
  require_integer(op, index.dtype(), "the index");
  if (!axis) return gathered(op, x.flatten(), 0, from_front(index.flatten(), x.numel()));
  if (index.dim() != x.dim())
    fail<ShapeError>("{}: index {} must have the rank of input {}", op, index.shape(), x.shape());
  const std::int64_t along = axis_of(op, *axis, x);
  if (x.dim() == 0) return gather(x, 0, from_front(index, 1));
  Shape shape = with_size(x.shape(), along, 1);
  broadcast_into(op, shape, index.shape());
  return gathered(op, expanded(x, with_size(shape, along, x.size(along))), along,
                  expanded(from_front(index, x.size(along)), shape));
}

Tensor slice_scatter(const Tensor& x, const Tensor& source, std::int64_t axis, std::optional<std::int64_t> start,
                     std::optional<std::int64_t> stop, std::int64_t step) {
  return with_part_replaced("slice_scatter", x, source,
                            [&](const Tensor& all) { return all.slice(axis, start, stop, step); });
}

Tensor select_scatter(const Tensor& x, const Tensor& source, std::int64_t axis, std::int64_t position) {
  return with_part_replaced("select_scatter", x, source, [&](const Tensor& all) { return all.select(axis, position); });
}

}  // namespace tenon
