// Each optimizer is one formula for each parameter, which a compiled step batches into one launch.

#include "autograd/formula.hpp"
#include "kernels/fail.hpp"
#include "nn/optimizer_state.hpp"

namespace tenon::optim {

using namespace detail;

namespace {

class SgdState final : public OptimizerState {
 public:
  SgdState(const TensorList& parameters, const SGDOptions& options)
      : OptimizerState("SGD", parameters, options.lr, options.momentum > 0 ? 1 : 0), options_(options) {
    check_setting("SGD", "momentum", options.momentum);
    check_setting("SGD", "weight_decay", options.weight_decay);
    if (options.nesterov && options.momentum == 0) fail<ValueError>("SGD: nesterov needs a momentum above 0");
  }

 private:
  /// Selected, since 0 times an infinite weight would be NaN.
  static Expr decayed(const Expr& g, const Expr& p, const Expr& decay) { return where(decay == 0, g, g + decay * p); }

  void update(const View& parameter, const View& gradient, std::span<const Tensor> moments,
              const View& /*coefficients*/) const override {
    static const Formula& plain = builtin("SGD", [](const Expr& p, const Expr& g, const Expr& lr, const Expr& decay) {
      return p - lr * decayed(g, p, decay);
    });
    static const Formula& with_momentum =
        builtin("SGD", [](const Expr& p, const Expr& g, const Expr& lr, const Expr& decay, const Expr& velocity,
                          const Expr& momentum, const Expr& looks_ahead) {
          const Expr slope = decayed(g, p, decay);
          const Expr next = momentum * velocity + slope;
          return std::vector{p - lr * where(read_as(looks_ahead, Kind::Truth), slope + momentum * next, next), next};
        });
    const View decay = View::scalar(options_.weight_decay);
    const View& rate = view_of(lr());
    if (moments.empty()) return plain.write(parameter.dtype, {&parameter, &gradient, &rate, &decay}, {&parameter});
    const View& velocity = view_of(moments[0]);
    const View momentum = View::scalar(options_.momentum);
    const View nesterov = View::scalar(options_.nesterov);
    with_momentum.write(parameter.dtype, {&parameter, &gradient, &rate, &decay, &velocity, &momentum, &nesterov},
                        {&parameter, &velocity});
  }

  SGDOptions options_;
};

class AdamWState final : public OptimizerState {
 public:
  AdamWState(const TensorList& parameters, const AdamWOptions& options)
      : OptimizerState("AdamW", parameters, options.lr, 2), options_(options) {
    check_setting("AdamW", "beta1", options.beta1, 1);
    check_setting("AdamW", "beta2", options.beta2, 1);
    check_setting("AdamW", "eps", options.eps);
    check_setting("AdamW", "weight_decay", options.weight_decay);
  }

 private:
  /// Step size, the second moment's correction, and what decay keeps of a weight.
  static std::array<View, 3> rows_of(const View& coefficients) {
    return {coefficients.selected(0, 0), coefficients.selected(0, 1), coefficients.selected(0, 2)};
  }

  std::int64_t coefficient_count() const noexcept override { return 3; }

  void advance(const View& counts, const View& coefficients) const override {
    static const Formula& formula = builtin(
        "AdamW", [](const Expr& count, const Expr& lr, const Expr& beta1, const Expr& beta2, const Expr& decay) {
          const Expr step = read_as(count, Kind::Index) + 1;
          return std::vector{step, lr / (1 - pow(beta1, step)), rsqrt(1 - pow(beta2, step)), 1 - lr * decay};
        });
    const auto [beta1, beta2, decay] =
        std::array{View::scalar(options_.beta1), View::scalar(options_.beta2), View::scalar(options_.weight_decay)};
    const auto [step_size, correction, kept] = rows_of(coefficients);
    formula.write(float64, {&counts, &view_of(lr()), &beta1, &beta2, &decay},
                  {&counts, &step_size, &correction, &kept});
  }

  void update(const View& parameter, const View& gradient, std::span<const Tensor> moments,
              const View& coefficients) const override {
    static const Formula& formula = builtin(
        "AdamW", [](const Expr& p, const Expr& g, const Expr& m, const Expr& v, const Expr& step_size,
                    const Expr& correction, const Expr& kept, const Expr& rate1, const Expr& rate2, const Expr& eps) {
          const Expr mean = m + rate1 * (g - m);
          const Expr power = v + rate2 * (g * g - v);
          return std::vector{p * kept - step_size * mean / (sqrt(power) * correction + eps), mean, power};
        });
    // 1 - beta is taken in float64: in float32, 1 - 0.999 has only four right digits.
    const auto [rate1, rate2, eps] =
        std::array{View::scalar(1 - options_.beta1), View::scalar(1 - options_.beta2), View::scalar(options_.eps)};
    const auto [step_size, correction, kept] = rows_of(coefficients);
    const View& mean = view_of(moments[0]);
    const View& power = view_of(moments[1]);
    formula.write(parameter.dtype,
                  {&parameter, &gradient, &mean, &power, &step_size, &correction, &kept, &rate1, &rate2, &eps},
                  {&parameter, &mean, &power});
  }

  AdamWOptions options_;
};

}  // namespace

SGD::SGD(const TensorList& parameters, const SGDOptions& options)
    : Optimizer(Ref<OptimizerState>::make<SgdState>(parameters, options)) {}

AdamW::AdamW(const TensorList& parameters, const AdamWOptions& options)
    : Optimizer(Ref<OptimizerState>::make<AdamWState>(parameters, options)) {}

}  // namespace tenon::optim
