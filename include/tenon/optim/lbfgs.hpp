#pragma once

// Limited-memory BFGS.

#include <tenon/state_dict.hpp>

#include <functional>
#include <memory>

namespace tenon {
namespace detail {
class LbfgsState;
}

namespace optim {

enum class LineSearch : std::uint8_t { None, StrongWolfe };

struct LBFGSOptions {
  double lr = 1;
  std::int64_t max_iter = 20;              ///< In one `step`.
  std::optional<std::int64_t> max_eval{};  ///< By default, a quarter more than `max_iter`.
  double tolerance_grad = 1e-7;            ///< A step ends once no element of the gradient is larger,
  double tolerance_change = 1e-9;          ///< or once the loss or every parameter changes by less.
  std::int64_t history_size = 100;         ///< Twice this many copies of the parameters are kept, from the start.
  LineSearch line_search_fn = LineSearch::None;
};

/// A cheap handle; copies share it. It reads the loss after every evaluation, so compile the closure, not the step.
class TENON_API LBFGS {
 public:
  /// Throws `ValueError` for a setting out of range, or unless the parameters are leaves of one floating dtype.
  explicit LBFGS(const TensorList& parameters, const LBFGSOptions& options = {});

  /// `closure` computes the loss, calls `backward` on it and returns it; gradients are cleared before each call.
  /// Returns the first loss. If the closure throws, the parameters are those of the last completed iteration.
  Tensor step(const std::function<Tensor()>& closure) const;
  void zero_grad() const;
  /// Over all steps.
  std::int64_t iteration_count() const;

  /// The live tensors, not copies. In a checkpoint, it is one of the `extra` parts.
  StateDict state_dict() const;
  /// In place. Throws a `ValueError` that lists every key that does not fit, and then has changed nothing.
  void load_state_dict(const StateDict& values) const;

 private:
  std::shared_ptr<detail::LbfgsState> state_;
};

}  // namespace optim
}  // namespace tenon
