// Indexing by a tensor of positions or a mask, to read and to assign.

#include "autograd/aliasing.hpp"
#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/gathering.hpp"

#include <algorithm>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* assigning_op = "assignment by index";

constinit thread_local const Picks* latest_picks = nullptr;

Tensor picked_positions(const Tensor& x, const Tensor& picks) {
  static const Formula& from_front = builtin("index", [](const Expr& position, const Expr& size) {
    return where(position < 0 && position >= -size, position + size, position);
  });
  if (x.dim() == 0) fail<ShapeError>("index: a tensor of shape [] has no axis to index");
  if (picks.dtype() != bool_) {
    require_integer("index", picks.dtype(), "the positions");
    return from_front(Domain{picks.shape(), int64}, {picks, number(x.size(0))});
  }
  if (picks.dim() > x.dim() || !std::equal(picks.shape().begin(), picks.shape().end(), x.shape().begin())) {
    fail<ShapeError>("index: mask {} does not match the first axes of {}", picks.shape(), x.shape());
  }
  return true_positions("indexing by a mask", picks);
}

}  // namespace

Picks::~Picks() {
  for (const Picks** link = &latest_picks; *link != nullptr; link = &(*link)->earlier_) {
    if (*link != this) continue;
    *link = earlier_;
    return;
  }
}

Tensor Picks::rows() const {
  if (picks_.dtype() != bool_) return source_;
  return picks_.dim() == 0 ? source_.unsqueeze(0) : source_.flatten(0, picks_.dim() - 1);
}

Tensor Picks::pick_from(const Tensor& source, bool source_is_picked) const {
  positions_ = picked_positions(source, picks_);
  source_ = source;
  source_is_picked_ = source_is_picked;
  copy_ = rows_at("index", rows(), positions_);
  earlier_ = std::exchange(latest_picks, this);
  return copy_;
}

void Picks::write_back(const Tensor& changed) {
  const Picks* origin = latest_picks;
  while (origin != nullptr && view_of(origin->copy_).storage != view_of(changed).storage) origin = origin->earlier_;
  if (origin == nullptr) return;
  const Tensor& source = origin->source_;
  check_writable(assigning_op, source);
  const Tensor rows = origin->rows();
  put_rows(assigning_op, rows, origin->positions_, origin->copy_);
  if (view_of(rows).storage != view_of(source).storage) source.copy_(reshaped(rows, source.shape()));
  if (origin->source_is_picked_) write_back(source);
}

// NOLINTBEGIN(readability-const-return-type, misc-unconventional-assign-operator): see the declarations.
const Tensor Tensor::operator[](const Picks& picks) const& { return picks.pick_from(*this, false); }
const Tensor Tensor::operator[](const Picks& picks) const&& { return picks.pick_from(*this, true); }

void Tensor::operator=(const Tensor& source) const&& { Picks::write_back(overwrite(assigning_op, *this, source)); }
void Tensor::operator=(Scalar value) const&& { Picks::write_back(overwrite(assigning_op, *this, number(value))); }
// NOLINTEND(readability-const-return-type, misc-unconventional-assign-operator)

}  // namespace tenon
