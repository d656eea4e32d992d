// Computes the rates from the schedules, and traces `set_lr` back through them.

#include "nn/optim/learning_rates.hpp"

#include "autograd/formula/formula.hpp"
#include "core/fail.hpp"
#include "nn/parameters.hpp"
#include "runtime/primitives.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>

namespace tenon::detail {

LearningRates::LearningRates(DeviceState& device, const std::vector<double>& rates)
    : current_(make_tensor(current_session().upload(device, rates.data(), {rates.size()}, float64))),
      initial_(make_tensor(copied(view_of(current_), float64))) {}

View LearningRates::of_group(const char* op, const Tensor& rates, std::optional<std::size_t> group) {
  if (!group) return view_of(rates);
  if (std::cmp_greater_equal(*group, rates.numel())) {
    fail<IndexError>("{}: there is no group {} in an optimizer with {}", op, *group, rates.numel());
  }
  return view_of(rates).selected(0, static_cast<std::int64_t>(*group));
}

const Tensor& LearningRates::current() {
  // Not in the schedule's destructor: when several end together, the rates stay as the last step left them.
  if (has_lost_term_) update();
  watch_terms();
  return current_;
}

void LearningRates::add_group(double lr) {
  const LastingAs lifetime(current_);
  Tensor initial = pad(initial_, {0, 1}, {.value = lr});
  current_ = cat({current(), scheduled(initial).narrow(0, -1, 1)});
  initial_ = std::move(initial);
  terms_token_ = Tensor();
}

void LearningRates::set(const View& lr, std::optional<std::size_t> group) {
  static const Formula& twice = builtin("set_lr", [](const Expr& rate) { return std::vector{rate, rate}; });
  // Every schedule is an affine function of the initial rate. Where its slope is 0, no initial rate leads to `rate`.
  static const Formula& traced_back =
      builtin("set_lr", [](const Expr& rate, const Expr& old, const Expr& from_zero, const Expr& from_one) {
        const Expr start = (rate - from_zero) / (from_one - from_zero);
        return std::vector{rate, where(isfinite(start), start, old)};
      });
  const View rates = of_group("set_lr", current(), group);
  const View initial = of_group("set_lr", initial_, group);
  if (terms_.empty()) return twice.write(float64, {&lr}, {&rates, &initial});
  const View from_zero = of_group("set_lr", scheduled(zeros_like(initial_)), group);
  const View from_one = of_group("set_lr", scheduled(ones_like(initial_)), group);
  traced_back.write(float64, {&lr, &initial, &from_zero, &from_one}, {&rates, &initial});
}

void LearningRates::move_to(DeviceState& device) const {
  for (const Tensor* rates : {&current_, &initial_}) relocate(*rates, device, float64);
  if (momentum_.defined()) relocate(momentum_, device, float64);
  for (const Term* term : terms_) relocate(term->steps, device, int64);
}

void LearningRates::add(const Term& term) {
  if (term.curve.momentum && !momentum_.defined()) {
    const LastingAs lifetime(current_);
    momentum_ = current_.new_zeros({});
  }
  terms_.push_back(&term);
  terms_token_ = Tensor();
}

void LearningRates::remove(const Term& term) noexcept {
  if (std::erase(terms_, &term) == 0) return;
  has_lost_term_ = true;
  const Tensor dropped = std::move(terms_token_);
}

void LearningRates::update(const Term* stepping, const Tensor& steps) {
  watch_terms();
  if (!terms_.empty()) copy_elements(view_of(current_), view_of(scheduled(initial_, stepping, steps)), "copy_");
  for (const Term* term : terms_) {
    if (term->curve.momentum)
      momentum_.copy_(term->curve.momentum((term == stepping ? steps : term->steps).to(float64)));
  }
  has_lost_term_ = false;
}

Tensor LearningRates::scheduled(Tensor rates, const Term* stepping, const Tensor& steps) const {
  const NoGrad no_grad;
  for (const Term* term : terms_)
    rates = term->curve.rates((term == stepping ? steps : term->steps).to(float64), rates);
  return rates;
}

void LearningRates::watch_terms() {
  if (!is_freezing()) return;
  if (!terms_token_.defined()) {
    const LastingAs lifetime(current_);
    terms_token_ = number(0);
  }
  terms_token_.impl();
}

}  // namespace tenon::detail
