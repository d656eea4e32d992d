// Keeps the histories of views and their bases right through writes in place.

#include "autograd/aliasing.hpp"

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

namespace tenon::detail {
namespace {

class PartNode final : public Node {
 public:
  PartNode(const char* op, const Tensor& x, Region region) : Node(op, {x}), region_(std::move(region)) {}

  void backward(Backward& pass) const override { pass.gradients[0] = placed(pass.grad(), region_, edges[0].shape); }
  const Region* region() const noexcept override {
    return overlaps_itself(region_.positions.shape, region_.positions.strides) ? nullptr : &region_;
  }

 private:
  bool describe_rule(LibraryLoop& loop) const override {
    loop.add_view(region_.positions);
    loop.add_to_key(region_.format);
    return true;
  }

  Region region_;
};

Tensor picked(const Tensor& x, const Region& region) {
  const Tensor whole = in_format(x, region.format);
  return taped(make_tensor(at_positions(view_of(whole), region.positions)), "view", whole,
               [region, shape = x.shape()](const Tensor& grad) { return placed(grad, region, shape); });
}

/// A copy of `x` with zeros at the positions in `region`.
Tensor cleared(const Tensor& x, const View& region) {
  const View copy = copied(view_of(x), x.dtype());
  copy_elements(at_positions(copy, region), View::scalar(0));
  return taped(make_tensor(copy), "copy_", x, [region](const Tensor& grad) { return cleared(grad, region); });
}

/// A view or its base, as positions in the stretch of storage that the base reaches. Only one of them may be complex,
/// so positions count reals.
struct Placement {
  Placement(const View& x, const Extent& stretch) : holds_parts(is_complex(x.dtype)) {
    const View reals = x.as_reals();
    region = View::positions(reals.shape, reals.strides, reals.offset - stretch.begin);
  }

  Tensor picked_from(const Tensor& stretch) const {
    return holds_parts ? as_complex(picked(stretch, {region})) : picked(stretch, {region});
  }

  bool holds_parts;
  View region;
};

/// The ops that led from a base to its view no longer matter.
struct Overlay {
  Overlay(const View& of_view, const View& of_base)
      : stretch(of_base.as_reals().extent()), view(of_view, stretch), base(of_base, stretch) {}

  Tensor spread(const Tensor& gradient, const Placement& owner) const {
    return placed(as_reals(gradient), {owner.region}, {stretch.size()});
  }

  Extent stretch;
  Placement view;
  Placement base;
};

void rewrite_history(const char* op, const Tensor& x, const Tensor& value, OldValue old_value) {
  TensorImpl& self = x.impl();
  if (!self.base) {
    const Tensor nothing;
    tape(x, op, {old_value == OldValue::Discarded ? x : nothing, value}, [](Backward& pass) {
      if (pass.needs[0]) pass.gradients[0] = zeros_beside(pass.grad(), pass.grad().shape());
      pass.gradients[1] = pass.grad();
    });
    ++self.rewrites;
    return;
  }
  const Tensor base(self.base);
  tape(base, op, {base, value}, [overlay = Overlay(self.view, view_of(base))](Backward& pass) {
    const Tensor stretch = overlay.spread(pass.grad(), overlay.base);
    if (pass.needs[0]) pass.gradients[0] = overlay.base.picked_from(cleared(stretch, overlay.view.region));
    if (pass.needs[1]) pass.gradients[1] = overlay.view.picked_from(stretch);
  });
  ++self.base->rewrites;
}

}  // namespace

Tensor alias(const Tensor& x, View&& view) {
  TensorImpl& source = TensorImpl::of(x);
  auto result = Ref<TensorImpl>::make(std::move(view));
  TensorImpl& impl = *result;
  if (source.is_untracked_view || (!modes.gradients && requires_gradient(source))) {
    impl.is_untracked_view = true;
  } else if (source.view.storage) {
    impl.base = source.base ? source.base : Ref(&source);
    impl.rewrites = impl.base->rewrites;
  }
  return Tensor(std::move(result));
}

void tape_part(const char* op, const Tensor& view, const Tensor& x, Region region) {
  Ref<Node>::make<PartNode>(op, x, std::move(region))->add_output(view);
}

View at_positions(const View& whole, const View& region) {
  return {whole.storage, region.shape, region.strides, whole.offset + region.offset, whole.dtype};
}

Tensor placed(const Tensor& values, const Region& region, const Shape& shape) {
  const View distinct = region.positions.without_repeats();
  const Tensor totals = sum_to(values, distinct.shape);
  const Tensor whole =
      make_tensor(filled(*view_of(values).device(), shape, format_strides(shape, region.format), 0, values.dtype()));
  if (overlaps_itself(distinct.shape, distinct.strides)) {
    const auto flat = [](const View& dense) { return dense.span({dense.offset, dense.offset + dense.numel()}); };
    const View index = current_session().allocate(*view_of(whole).device(), distinct.shape, int64);
    copy_elements(index, distinct);
    const View terms = totals.is_contiguous() ? view_of(totals) : copied(view_of(totals), totals.dtype());
    scatter_elements("view", flat(view_of(whole)), 0, flat(index), flat(terms), true);
  } else {
    copy_elements(at_positions(view_of(whole), distinct), view_of(totals));
  }
  return taped(whole, "view", totals,
               [taken = Region{distinct, region.format}](const Tensor& grad) { return picked(grad, taken); });
}

void refresh_history(TensorImpl& view) {
  TensorImpl& base = *view.base;
  if (view.rewrites == base.rewrites) return;
  view.rewrites = base.rewrites;
  const Tensor whole(view.base);
  if (base.view.storage != view.view.storage || !requires_gradient(whole)) return;
  tape(Tensor(Ref(&view)), "view", {whole}, [overlay = Overlay(view.view, base.view)](Backward& pass) {
    pass.gradients[0] = overlay.base.picked_from(overlay.spread(pass.grad(), overlay.view));
  });
}

void check_writable(const char* op, const Tensor& x) {
  const TensorImpl& self = x.impl();
  if (is_broadcast(self.view.shape, self.view.strides)) {
    fail<ValueError>("{}: cannot write to a broadcast view (shape {}, strides {}); clone() it first", op,
                     self.view.shape, self.view.strides);
  }
  if (overlaps_itself(self.view.shape, self.view.strides)) {
    fail<ValueError>("{}: cannot write to a view that overlaps itself (shape {}, strides {}); clone() it first", op,
                     self.view.shape, self.view.strides);
  }
  if (!modes.gradients) return;
  if (self.is_untracked_view) {
    fail<AutogradError>("{}: this view was made under NoGrad, so write to it under NoGrad too", op);
  }
  if (self.requires_grad || (self.base && self.base->requires_grad)) {
    fail<AutogradError>("{}: cannot write to a leaf that requires gradients, or to a view of one; use NoGrad", op);
  }
}

void assign(const char* op, const Tensor& x, const Tensor& value, OldValue old_value) {
  const bool is_recorded = is_inexact(x.dtype()) && is_taped({x, value});
  copy_elements(view_of(x), view_of(value), op);
  if (is_recorded) rewrite_history(op, x, value, old_value);
}

}  // namespace tenon::detail
