// Clipping gradients by norm and by value.

#include "autograd/formula/formula.hpp"
#include "core/address_index.hpp"
#include "core/fail.hpp"
#include "nn/parameters.hpp"
#include "runtime/primitives.hpp"
#include "runtime/transaction.hpp"

#include <tenon/optim/optimizers.hpp>

#include <list>

namespace tenon {

using namespace detail;

Tensor clip_grad_norm_(const TensorList& parameters, double max_norm) {
  static const Formula& squares = builtin("clip_grad_norm_", [](const Expr& g) { return row_sum(g * g); });
  static const Formula& norm_and_factor = builtin("clip_grad_norm_", [](const Expr& part, const Expr& limit) {
    const Expr norm = sqrt(row_sum(part));
    return std::vector{norm, minimum(per_row(limit) / (norm + 1e-6), 1)};
  });
  static const Formula& scale =
      builtin("clip_grad_norm_", [](const Expr& g, const Expr& factor) { return g * factor; });
  if (!(max_norm >= 0)) fail<ValueError>("clip_grad_norm_: max_norm must not be negative, but is {}", max_norm);

  const Override phase(modes.phase, Phase::Optimizer);
  ViewList views;
  std::list<View> parts_of_complex;
  DType dtype = float32;
  AddressIndex seen;
  for (int i = 0; i < std::ssize(parameters); ++i) {
    const Tensor& gradient = gradient_of(parameters[i]);
    if (!gradient.defined() || seen.insert(&parameters[i].impl(), i) != i) continue;
    const View& view = view_of(gradient);
    views.push_back(is_complex(view.dtype) ? &parts_of_complex.emplace_back(view.as_reals()) : &view);
    if (views.back()->dtype != dtype) dtype = promote_types(dtype, views.back()->dtype);
  }

  LibraryLoop loop;
  if (may_repeat_loops()) {
    loop.add_to_key(Word::of("clip_grad_norm_").integer, Word::of(max_norm).integer);
    loop.operands.append(views);
    if (modes.recorder->repeat_loop(loop)) return make_tensor(std::move(loop.results[0]));
  }

  const Route route(views);
  const View parts = route.allocate({views.size()}, dtype);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const View part = parts.selected(0, static_cast<std::int64_t>(i));
    squares.run(route, {views[i]->shape, dtype, axis_bit(views[i]->shape.size()) - 1}, {views[i]}, {&part});
  }
  const View limit = View::scalar(max_norm);
  const View norm = route.allocate({}, dtype);
  const View factor = route.allocate({}, dtype);
  norm_and_factor.run(route, {parts.shape, dtype, axis_bit(0)}, {&parts, &limit}, {&norm, &factor});
  Tensor result = make_tensor(norm);
  Transaction all_or_none(views.size());
  for (const View* gradient : views) scale.write(gradient->dtype, {gradient, &factor}, {gradient});
  all_or_none.commit();
  if (!may_repeat_loops()) return result;
  loop.results.push_back(norm);
  modes.recorder->end_loop(loop);
  return result;
}

void clip_grad_value_(const TensorList& parameters, double clip_value) {
  static const Formula& bound =
      builtin("clip_grad_value_", [](const Expr& g, const Expr& limit) { return clamp(g, -limit, limit); });
  if (!(clip_value >= 0)) fail<ValueError>("clip_grad_value_: clip_value must not be negative, but is {}", clip_value);
  const Override phase(modes.phase, Phase::Optimizer);
  const View limit = View::scalar(clip_value);
  for (const Tensor& parameter : without_duplicates(parameters)) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined()) continue;
    const View reals = view_of(gradient).as_reals();
    bound.write(reals.dtype, {&reals, &limit}, {&reals});
  }
}

}  // namespace tenon
