// A session's mixed precision, and the formulas that scale, unscale and check gradients.

#include "autograd/loss_scale.hpp"

#include "autograd/formula/formula.hpp"
#include "core/fail.hpp"
#include "runtime/primitives.hpp"

#include <cmath>
#include <limits>

namespace tenon::detail {
namespace {

constexpr int pass_uncounted = 0;
constexpr int pass_good = 1;
constexpr int pass_overflowed = 2;

/// An infinity becomes NaN, which no clamp between backward and the step can hide.
Expr true_gradient(const Expr& gradient, const Expr& inverse) {
  return where(isfinite(gradient), gradient * inverse, std::numeric_limits<double>::quiet_NaN());
}

Tensor times_number(const Formula& formula, const Tensor& x, const View& number, DType dtype) {
  const View& from = view_of(x);
  View to = current_session().allocate(*from.device(), from.shape, dtype);
  const View parts = from.as_reals();
  const View products = to.as_reals();
  formula.write(products.dtype, {&parts, &number}, {&products});
  return make_tensor(std::move(to));
}

/// For each gradient, how many of its elements are not finite.
View count_overflows(const TensorList& gradients) {
  static const Formula& count =
      builtin("overflow check", [](const Expr& g) { return row_sum(as_kind(!isfinite(g), Kind::Value)); });
  ViewList views;
  for (const Tensor& gradient : gradients) {
    if (gradient.defined()) views.push_back(&view_of(gradient));
  }
  const Route route(views);
  View counts = route.allocate({views.size()}, float32);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const View part = counts.selected(0, static_cast<std::int64_t>(i));
    const View reals = views[i]->as_reals();
    count.run(route, {reals.shape, reals.dtype, axis_bit(reals.shape.size()) - 1}, {&reals}, {&part});
  }
  return counts;
}

/// Needs the attachment's lock. It is kept while mixed precision is off, for the plans that hold its elements.
std::shared_ptr<const LossScale> attached_scale(const Session& session) {
  return std::static_pointer_cast<const LossScale>(session.mixed_precision.state);
}

void check_config(const MixedPrecisionConfig& config) {
  const char* op = "enable_mixed_precision";
  if (!is_half(config.dtype)) {
    fail<DTypeError>("{}: the dtype must be float16 or bfloat16, not {}", op, config.dtype);
  }
  if (config.growth_window < 1)
    fail<ValueError>("{}: growth_window must be positive, not {}", op, config.growth_window);
  if (!(config.factor >= 1 && std::isfinite(config.factor))) {
    fail<ValueError>("{}: factor must be finite and at least 1, not {}", op, config.factor);
  }
  // The scale and its inverse must both be normal float32 numbers.
  if (!(config.min_scale >= 0x1p-126 && config.max_scale <= 0x1p126 && config.min_scale <= config.max_scale)) {
    fail<ValueError>("{}: min_scale {} and max_scale {} must be in order, and between 2^-126 and 2^126", op,
                     config.min_scale, config.max_scale);
  }
  if (!(config.initial_scale >= config.min_scale && config.initial_scale <= config.max_scale)) {
    fail<ValueError>("{}: initial_scale {} must lie between min_scale {} and max_scale {}", op, config.initial_scale,
                     config.min_scale, config.max_scale);
  }
}

}  // namespace

SessionSettings settings_of(const Session& session) {
  if (!session.autocast()) return {session.options(), std::nullopt};
  const std::scoped_lock lock(session.mixed_precision.mutex);
  return {session.options(), attached_scale(session)->config};
}

void set_mixed_precision(Session& session, const std::optional<MixedPrecisionConfig>& config) {
  end_piece("turning mixed precision on or off");
  const Unrecorded at_once;
  const std::scoped_lock lock(session.mixed_precision.mutex);
  if (!config) return session.set_autocast(std::nullopt);
  check_config(*config);
  const DeviceSession::Activation active(session);
  const std::shared_ptr<const LossScale> last = attached_scale(session);
  auto next = last ? std::make_shared<LossScale>(*last) : std::make_shared<LossScale>();
  next->restart(session, *config);
  session.mixed_precision.state = std::move(next);
  session.set_autocast(config->dtype);
}

std::shared_ptr<const LossScale> loss_scale_of(const Session& session) {
  if (!session.autocast()) return nullptr;
  const std::scoped_lock lock(session.mixed_precision.mutex);
  const std::shared_ptr<const LossScale> scale = attached_scale(session);
  return scale->config.loss_scaling.value_or(scale->config.dtype == float16) ? scale : nullptr;
}

Tensor PassScale::scaled(const Tensor& gradient, DType dtype) const {
  static const Formula& formula = builtin("loss scale", [](const Expr& g, const Expr& factor) { return g * factor; });
  return times_number(formula, gradient, factor_, dtype);
}

Tensor PassScale::unscaled(const Tensor& gradient, DType dtype) const {
  static const Formula& formula = builtin("unscale", &true_gradient);
  return times_number(formula, gradient, inverse_, dtype);
}

void PassScale::add_unscaled(const View& total, const View& gradient) const {
  static const Formula& formula =
      builtin("unscale", [](const Expr& sum, const Expr& g, const Expr& by) { return sum + true_gradient(g, by); });
  const View sums = total.as_reals();
  const View terms = gradient.as_reals();
  formula.write(sums.dtype, {&sums, &terms, &inverse_}, {&sums});
}

void LossScale::restart(Session& session, const MixedPrecisionConfig& settings) {
  const auto set = [&](View& number, Scalar value, DType dtype) {
    if (!number.storage) number = session.allocate(session.device(), {}, dtype);
    copy_elements(number, View::scalar(value));
  };
  set(scale, settings.initial_scale, float64);
  set(growth_tracker, 0, int64);
  set(skipped_steps, 0, int64);
  set(verdict, pass_uncounted, int64);
  config = settings;
}

PassScale::PassScale(std::shared_ptr<const LossScale> source) : source_(std::move(source)) {
  // Bounded here too, since a loaded scale may come from a run with other bounds.
  static const Formula& formula = builtin("loss scale", [](const Expr& stored, const Expr& low, const Expr& high) {
    const Expr factor = where(stored >= low, minimum(stored, high), low);
    return std::vector{factor, factor, 1 / factor, as_kind(pass_uncounted, Kind::Index)};
  });
  const View& scale = source_->scale;
  factor_ = current_session().allocate(*scale.device(), {}, float64);
  inverse_ = current_session().allocate(*scale.device(), {}, float64);
  const View low = View::scalar(source_->config.min_scale);
  const View high = View::scalar(source_->config.max_scale);
  formula.write(float64, {&scale, &low, &high}, {&scale, &factor_, &inverse_, &source_->verdict});
}

std::shared_ptr<const LossScale> loss_scale_of(const TensorList& parameters, const Session& session) {
  for (const Tensor& parameter : parameters) {
    const TensorImpl& leaf = parameter.impl();
    if (leaf.loss_scale && leaf.grad.defined()) return leaf.loss_scale;
  }
  return loss_scale_of(session);
}

View LossScale::judge(const TensorList& gradients) const {
  static const Formula& none = builtin("overflow check", [](const Expr& count) { return row_sum(count) == 0; });
  static const Formula& adjust = builtin(
      "loss scale", [](const Expr& finite, const Expr& old_scale, const Expr& tracker, const Expr& skipped,
                       const Expr& counted, const Expr& window, const Expr& factor, const Expr& low, const Expr& high) {
        const Expr is_finite = read_as(finite, Kind::Truth);
        const Expr before = read_as(counted, Kind::Index);
        const Expr is_good = is_finite && before == pass_uncounted;
        const Expr backs_off = !is_finite && before != pass_overflowed;
        const Expr streak = read_as(tracker, Kind::Index) + as_kind(is_good, Kind::Index);
        const Expr grows = is_good && streak >= read_as(window, Kind::Index);
        return std::vector{
            clamp(where(backs_off, old_scale / factor, where(grows, old_scale * factor, old_scale)), low, high),
            where(grows || !is_finite, 0, streak), read_as(skipped, Kind::Index) + as_kind(!is_finite, Kind::Index),
            where(is_finite, where(is_good, pass_good, before), pass_overflowed)};
      });
  const View counts = count_overflows(gradients);
  const Route route = Route::for_destination(*scale.device());
  View is_finite = route.allocate({}, bool_);
  none.run(route, {counts.shape, float32, axis_bit(0)}, {&counts}, {&is_finite});
  const auto [window, factor, low, high] = std::array{View::scalar(config.growth_window), View::scalar(config.factor),
                                                      View::scalar(config.min_scale), View::scalar(config.max_scale)};
  adjust.write(float64, {&is_finite, &scale, &growth_tracker, &skipped_steps, &verdict, &window, &factor, &low, &high},
               {&scale, &growth_tracker, &skipped_steps, &verdict});
  return is_finite;
}

}  // namespace tenon::detail
