// Updates a weight average, and swaps it with the weights.

#include "autograd/formula/formula.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "nn/parameters.hpp"
#include "nn/state_loading.hpp"
#include "ops/typing.hpp"
#include "runtime/primitives.hpp"
#include "runtime/transaction.hpp"

#include <tenon/optim/ema.hpp>

namespace tenon::optim {

using namespace detail;

namespace {

void check_average_target(const char* op, const Tensor& x) {
  require_inexact(op, x.dtype(), "each tensor");
  if (!x.is_leaf() || is_broadcast(x.shape(), x.strides())) {
    fail<ValueError>("{}: a tensor of shape {} is not a leaf with elements of its own", op, x.shape());
  }
}

}  // namespace

EMA::EMA(const TensorList& parameters, const EMAOptions& options)
    : parameters_(without_duplicates(parameters)), options_(options) {
  if (!(options.decay >= 0 && options.decay <= 1)) {
    fail<ValueError>("EMA: decay must lie in [0, 1], but is {}", options.decay);
  }
  if (parameters_.empty()) fail<ValueError>("EMA: there are no parameters");
  for (const Tensor& parameter : parameters_) {
    check_average_target("EMA", parameter);
    // In half precision, a thousandth of a difference would round to no change.
    averages_.push_back(make_tensor(copied(view_of(parameter), backend::register_type(parameter.dtype()))));
  }
  updates_ = make_tensor(filled(*view_of(parameters_[0]).device(), {}, 0, int64));
}

void EMA::follow_parameters() const {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const View& view = view_of(parameters_[i]);
    relocate(averages_[i], *view.device(), backend::register_type(view.dtype));
  }
  relocate(updates_, *view_of(parameters_[0]).device(), int64);
}

void EMA::update() const {
  static const Formula& advance = builtin("EMA", [](const Expr& count, const Expr& decay, const Expr& warms_up) {
    const Expr done = read_as(count, Kind::Index);
    const Expr early = (1 + as_kind(done, Kind::Value)) / (10 + as_kind(done, Kind::Value));
    const Expr kept = where(read_as(warms_up, Kind::Truth), minimum(decay, early), decay);
    return std::vector{done + 1, where(done == 0, 1, 1 - kept)};
  });
  static const Formula& blend = complex_builtin("EMA", [](const Expr& average, const Expr& p, const Expr& weight) {
    return where(weight == 1, p, average + weight * (p - average));
  });
  const Override phase(modes.phase, Phase::Optimizer);
  follow_parameters();
  Transaction all_or_none(parameters_.size() + 1);
  const View& count = view_of(updates_);
  const View weight = current_session().allocate(*count.device(), {}, float64);
  const View decay = View::scalar(options_.decay);
  const View warms_up = View::scalar(options_.warmup);
  advance.write(float64, {&count, &decay, &warms_up}, {&count, &weight});
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const View& average = view_of(averages_[i]);
    blend.write(average.dtype, {&average, &view_of(parameters_[i]), &weight}, {&average});
  }
  all_or_none.commit();
}

std::int64_t EMA::update_count() const { return updates_.item<std::int64_t>(); }

std::vector<Tensor> EMA::averages() const {
  follow_parameters();
  return {averages_.begin(), averages_.end()};
}

void EMA::copy_to(const TensorList& targets) const {
  const TensorList distinct = without_duplicates(targets);
  if (distinct.size() != averages_.size()) {
    fail<ValueError>("EMA::copy_to: there are {} averages but {} tensors", averages_.size(), distinct.size());
  }
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    check_average_target("EMA::copy_to", distinct[i]);
    if (distinct[i].shape() != averages_[i].shape()) {
      fail<ShapeError>("EMA::copy_to: tensor {} has shape {} but its average has shape {}", i, distinct[i].shape(),
                       averages_[i].shape());
    }
  }
  for (std::size_t i = 0; i < distinct.size(); ++i) copy_elements(view_of(distinct[i]), view_of(averages_[i]));
}

StateDict EMA::state_dict() const {
  follow_parameters();
  StateDict state{{"step", updates_}};
  for (std::size_t i = 0; i < averages_.size(); ++i) state.emplace(text("average.{}", i), averages_[i]);
  return state;
}

void EMA::load_state_dict(const StateDict& values) const { load_whole_state("EMA", targets_of(state_dict()), values); }

EMA::Averaged::Averaged(const EMA& ema) : parameters_(ema.parameters_) {
  for (const Tensor& x : parameters_) originals_.push_back(make_tensor(copied(view_of(x), x.dtype())));
  ema.copy_to(parameters_);
}

EMA::Averaged::~Averaged() {
  try {
    for (std::size_t i = 0; i < parameters_.size(); ++i) copy_elements(view_of(parameters_[i]), view_of(originals_[i]));
  } catch (const std::exception& error) {
    warn(text("EMA: the parameters could not be given their own values back: {}", error.what()));
  }
}

}  // namespace tenon::optim
