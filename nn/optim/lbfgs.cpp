// The iterations of L-BFGS, and its estimate of the inverse Hessian.

#include "autograd/core_ops.hpp"
#include "core/fail.hpp"
#include "nn/optim/line_search.hpp"
#include "nn/optim/optimizer_state.hpp"
#include "nn/parameters.hpp"
#include "ops/typing.hpp"

#include <tenon/autograd.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/optim/lbfgs.hpp>
#include <tenon/spellings.hpp>

#include <cmath>

namespace tenon::detail {

class LbfgsState {
 public:
  LbfgsState(const TensorList& parameters, const optim::LBFGSOptions& options)
      : parameters_(without_duplicates(parameters)), options_(options) {
    check_setting("LBFGS", "lr", options.lr);
    check_setting("LBFGS", "tolerance_grad", options.tolerance_grad);
    check_setting("LBFGS", "tolerance_change", options.tolerance_change);
    if (options.max_iter < 1 || options.max_eval.value_or(1) < 1 || options.history_size < 1) {
      fail<ValueError>("LBFGS: max_iter, max_eval and history_size must be positive");
    }
    std::int64_t count = 0;
    for (const Tensor& parameter : parameters_) {
      require_inexact("LBFGS", parameter.dtype(), "each parameter");
      if (!parameter.is_leaf() || real_dtype(parameter.dtype()) != real_dtype(parameters_[0].dtype())) {
        fail<ValueError>("LBFGS: a parameter of shape {} is not a leaf of the first one's dtype", parameter.shape());
      }
      count += view_of(parameter).as_reals().numel();
    }
    if (count == 0) fail<ValueError>("LBFGS: there are no parameters");
    history_ = zeros({options.history_size, 2, count}, vector_options());
    last_ = zeros({2, count}, vector_options());
    products_ = zeros({options.history_size, options.history_size, 2}, {float64, Device::cpu()});
    counts_ = zeros({2}, {int64, Device::cpu()});
  }

  void zero_grad() const {
    for (const Tensor& parameter : parameters_) parameter.set_grad({});
  }
  std::int64_t iteration_count() const { return counts_[0].item<std::int64_t>(); }
  StateDict state_dict() const {
    follow_parameters();
    return {{"history", history_}, {"last", last_}, {"products", products_}, {"counts", counts_}};
  }

  Tensor step(const std::function<Tensor()>& closure) const {
    follow_parameters();
    const std::int64_t most_evaluations = options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4);
    std::int64_t evaluations = 0;
    const auto evaluate = [&] {
      ++evaluations;
      zero_grad();
      const GradMode recording(true);
      return closure().detach();
    };
    Tensor first_loss = evaluate();
    LinePoint here{.loss = first_loss.item<double>(), .gradient = flat_gradient()};
    const NoGrad no_grad;
    for (std::int64_t iteration = 0; iteration < options_.max_iter; ++iteration) {
      if (!std::isfinite(here.loss) || !(largest(here.gradient) > options_.tolerance_grad)) break;
      const Tensor direction = descent_direction(here.gradient);
      here.length = 0;
      here.slope = inner(here.gradient, direction);
      if (!(here.slope < -options_.tolerance_change)) break;
      // Without curvature to go by, the first step is kept short.
      const double length =
          options_.lr * (pair_count() > 0 ? 1 : std::min(1.0, 1 / here.gradient.abs().sum().item<double>()));
      const double reach = largest(direction);
      const LinePoint next = advance(evaluate, here, direction, length, options_.tolerance_change / reach);
      remember(direction * next.length, here.gradient);
      const bool has_stalled = next.length * reach <= options_.tolerance_change ||
                               std::abs(next.loss - here.loss) < options_.tolerance_change;
      here = next;
      if (has_stalled || evaluations >= most_evaluations) break;
    }
    return first_loss;
  }

 private:
  DType vector_dtype() const { return backend::register_type(real_dtype(parameters_[0].dtype())); }
  TensorOptions vector_options() const { return {vector_dtype(), parameters_[0].device()}; }
  void follow_parameters() const {
    for (const Tensor* vectors : {&history_, &last_})
      relocate(*vectors, *view_of(parameters_[0]).device(), vector_dtype());
  }
  static double largest(const Tensor& x) { return x.abs().max().item<double>(); }
  static double inner(const Tensor& a, const Tensor& b) { return (a * b).sum().item<double>(); }
  /// Of all that have been stored; the latest `history_size` remain.
  std::int64_t pair_count() const { return counts_[1].item<std::int64_t>(); }

  Tensor flat_gradient() const {
    TensorList parts;
    for (const Tensor& parameter : parameters_)
      parts.push_back(as_reals(parameter.grad().defined() ? parameter.grad() : zeros_like(parameter)));
    return nn::parameters_to_vector(parts).to(vector_options());
  }

  /// Moves the parameters along `direction`, and returns the point where they end.
  LinePoint advance(const std::function<Tensor()>& evaluate, const LinePoint& here, const Tensor& direction,
                    double length, double resolution) const {
    TensorList reals;
    for (const Tensor& parameter : parameters_) reals.push_back(as_reals(parameter.detach()));
    const Tensor origin = nn::parameters_to_vector(reals).clone();
    const auto move = [&](double by) { nn::vector_to_parameters(by == 0 ? origin : origin + by * direction, reals); };
    const auto point_at = [&](double by) {
      move(by);
      LinePoint point{.length = by, .loss = evaluate().item<double>(), .gradient = flat_gradient().clone()};
      point.slope = inner(point.gradient, direction);
      return point;
    };
    try {
      if (options_.line_search_fn == optim::LineSearch::None) return point_at(length);
      LinePoint found = strong_wolfe_search(point_at, here, length, {.evaluations = 25, .resolution = resolution});
      move(found.length);
      return found;
    } catch (...) {
      move(0);
      throw;
    }
  }

  void remember(const Tensor& step, const Tensor& gradient) const {
    last_[0] = step;
    last_[1] = gradient;
    counts_[0] += 1;
  }

  /// The dot product of `x` with each stored step and change of gradient, in turn.
  std::vector<double> products_with(const Tensor& x) const { return stored().mv(x).to_vector<double>(); }
  Tensor stored() const { return history_.slice(0, 0, pair_count()).flatten(0, 1); }

  /// Stores the last step, if the gradient has changed as that of a convex function would.
  void learn_from(const Tensor& gradient) const {
    const Tensor change = gradient - last_[1];
    const double curvature = inner(change, last_[0]);
    if (curvature > finfo(change.dtype()).eps * inner(change, change)) {
      const std::int64_t slot = pair_count() % options_.history_size;
      history_[slot] = stack({last_[0], change});
      counts_[1] += 1;
      const Tensor products = stored().mv(change).view(-1, 2);
      products_[slot].slice(0, 0, products.size(0)) = products;
      // The sum above is the one known to be positive.
      products_[slot][slot][0] = curvature;
    }
    last_[0] = 0;
  }

  /// The two-loop recursion, on coefficients of the stored vectors. So it takes two products, whatever their number.
  Tensor descent_direction(const Tensor& gradient) const {
    const Autocast off(std::nullopt);
    learn_from(gradient);
    const std::int64_t size = options_.history_size;
    const std::int64_t pairs = pair_count();
    const std::int64_t count = std::min(pairs, size);
    if (count == 0) return -gradient;
    const std::vector<double> table = products_.to_vector<double>();
    const std::vector<double> with_gradient = products_with(gradient);
    // Pairs are numbered from the oldest. Each knows its change's products with the pairs up to itself.
    const auto slot = [&](std::int64_t i) { return (pairs - count + i) % size; };
    const auto step_change = [&](std::int64_t i, std::int64_t j) { return table[(slot(j) * size + slot(i)) * 2]; };
    const auto change_change = [&](std::int64_t i, std::int64_t j) {
      return table[(slot(std::max(i, j)) * size + slot(std::min(i, j))) * 2 + 1];
    };
    std::vector<double> alpha(count);
    for (std::int64_t i = count - 1; i >= 0; --i) {
      double total = -with_gradient[2 * slot(i)];
      for (std::int64_t j = i + 1; j < count; ++j) total -= alpha[j] * step_change(i, j);
      alpha[i] = total / step_change(i, i);
    }
    const double scale = step_change(count - 1, count - 1) / change_change(count - 1, count - 1);
    std::vector<double> weights(2 * count);
    for (std::int64_t i = 0; i < count; ++i) {
      double total = -scale * with_gradient[2 * slot(i) + 1];
      for (std::int64_t j = 0; j < count; ++j) total -= scale * alpha[j] * change_change(i, j);
      for (std::int64_t j = 0; j < i; ++j) total += weights[2 * slot(j)] * step_change(j, i);
      weights[2 * slot(i)] = alpha[i] - total / step_change(i, i);
      weights[2 * slot(i) + 1] = -scale * alpha[i];
    }
    return matmul(tensor(weights, {-1}, vector_options()), stored()) - scale * gradient;
  }

  TensorList parameters_;
  optim::LBFGSOptions options_;
  Tensor history_;   ///< A ring of pairs: a step, and the change of gradient along it.
  Tensor last_;      ///< The last step, until it is stored, and the gradient at its start.
  Tensor products_;  ///< [j][i]: the two vectors of pair i times the change of pair j, if that is not older.
  Tensor counts_;    ///< Of iterations, and of pairs.
};

}  // namespace tenon::detail

namespace tenon::optim {

using namespace detail;

LBFGS::LBFGS(const TensorList& parameters, const LBFGSOptions& options)
    : state_(std::make_shared<LbfgsState>(parameters, options)) {}

Tensor LBFGS::step(const std::function<Tensor()>& closure) const { return state_->step(closure); }
void LBFGS::zero_grad() const { state_->zero_grad(); }
std::int64_t LBFGS::iteration_count() const { return state_->iteration_count(); }
StateDict LBFGS::state_dict() const { return state_->state_dict(); }
void LBFGS::load_state_dict(const StateDict& values) const {
  load_whole_state("LBFGS", targets_of(state_dict()), values);
}

}  // namespace tenon::optim
