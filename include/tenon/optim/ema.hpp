#pragma once

// An exponential moving average of weights.

#include <tenon/state_dict.hpp>

#include <cstdint>
#include <vector>

namespace tenon::optim {

struct EMAOptions {
  double decay = 0.999;
  bool warmup = false;  ///< After n updates the decay is at most (1 + n) / (10 + n), so early weights fade sooner.
};

/// An exponential moving average of weights. Copies share it. The averages have at least float32's precision, and
/// follow a parameter that moves. A parameter that is listed twice is averaged once.
class TENON_API EMA {
 public:
  /// The parameters hold their averages until the end of this scope, and then their own values again.
  class TENON_API Averaged : detail::Scope {
   public:
    explicit Averaged(const EMA& ema);
    ~Averaged();

   private:
    TensorList parameters_;
    TensorList originals_;
  };

  /// Throws `ValueError` unless the decay lies in [0, 1], and `DTypeError` for a tensor that is not floating.
  explicit EMA(const TensorList& parameters, const EMAOptions& options = {});

  /// Moves each average towards its parameter; the first call copies. May stand inside a compiled step.
  void update() const;
  /// Waits for the device.
  std::int64_t update_count() const;

  /// Live, in the order of the parameters.
  std::vector<Tensor> averages() const;
  /// Writes the averages into tensors of the same shapes, such as a second model's parameters.
  void copy_to(const TensorList& targets) const;
  [[nodiscard]] Averaged average_parameters() const { return Averaged(*this); }

  /// The live tensors, not copies: `step`, and `average.<i>` for each parameter.
  StateDict state_dict() const;
  /// In place. Throws a `ValueError` that lists every key that does not fit, and then has changed nothing.
  void load_state_dict(const StateDict& values) const;

 private:
  void follow_parameters() const;

  TensorList parameters_;
  TensorList averages_;
  Tensor updates_;
  EMAOptions options_;
};

}  // namespace tenon::optim
