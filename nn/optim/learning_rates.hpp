#pragma once

// An optimizer's learning rates, and how its schedules combine to set them.

#include "autograd/tensor_impl.hpp"

#include <tenon/optim/schedules.hpp>

namespace tenon::detail {

/// Float64 on the device, one for each group. With schedules, a rate is the initial one passed through each of them in
/// the order of their construction, each at its own count.
class LearningRates {
 public:
  /// What the rates need of a schedule.
  struct Term {
    RateCurve curve;
    Tensor steps;
  };

  LearningRates() = default;
  LearningRates(DeviceState& device, const std::vector<double>& rates);

  /// The rates in use.
  const Tensor& current();
  const Tensor& initial() const noexcept { return initial_; }
  /// Float64 without axes, for all groups. Undefined until a schedule sets it.
  const Tensor& momentum() const noexcept { return momentum_; }
  void add_group(double lr);
  /// Also finds the initial rate from which the schedules lead to `lr`. Throws `IndexError` for a bad group.
  void set(const View& lr, std::optional<std::size_t> group);
  void move_to(DeviceState& device) const;

  /// The term must be removed before it is destroyed.
  void add(const Term& term);
  void remove(const Term& term) noexcept;
  const std::vector<const Term*>& terms() const noexcept { return terms_; }
  /// Sets the rates from the schedules, if there are any; with `steps` as the count of `stepping`.
  void update(const Term* stepping = nullptr, const Tensor& steps = {});

  /// One group's element of `rates`, or all of them.
  static View of_group(const char* op, const Tensor& rates, std::optional<std::size_t> group);

 private:
  Tensor scheduled(Tensor rates, const Term* stepping = nullptr, const Tensor& steps = {}) const;
  void watch_terms();

  Tensor current_;
  Tensor initial_;
  Tensor momentum_;
  std::vector<const Term*> terms_;
  bool has_lost_term_ = false;
  /// Dropped whenever the terms or groups change. A compiled step captures it, and so knows when to record again.
  Tensor terms_token_;
};

}  // namespace tenon::detail
