#pragma once

// Losses as modules. Each applies the op of the same name to an input and a target.

#include <tenon/nn/module.hpp>
#include <tenon/ops/losses.hpp>

namespace tenon::nn {

/// A function of two tensors, as a module without parameters.
class TENON_API Criterion : public Module {
 public:
  Tensor forward(const Tensor& input, const Tensor& target) const { return function_(input, target); }
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 protected:
  Criterion(std::string_view description, std::function<Tensor(const Tensor&, const Tensor&)> function);

 private:
  std::function<Tensor(const Tensor&, const Tensor&)> function_;
};

struct TENON_API MSELoss : Criterion {
  explicit MSELoss(const LossOptions& options = {});
};

struct TENON_API L1Loss : Criterion {
  explicit L1Loss(const LossOptions& options = {});
};

struct TENON_API SmoothL1Loss : Criterion {
  explicit SmoothL1Loss(const SmoothL1LossOptions& options = {});
};

struct TENON_API HuberLoss : Criterion {
  explicit HuberLoss(const HuberLossOptions& options = {});
};

struct TENON_API CrossEntropyLoss : Criterion {
  explicit CrossEntropyLoss(const CrossEntropyOptions& options = {});
};

struct TENON_API NLLLoss : Criterion {
  explicit NLLLoss(const NllLossOptions& options = {});
};

struct TENON_API BCELoss : Criterion {
  explicit BCELoss(const BceOptions& options = {});
};

struct TENON_API BCEWithLogitsLoss : Criterion {
  explicit BCEWithLogitsLoss(const BceWithLogitsOptions& options = {});
};

struct TENON_API KLDivLoss : Criterion {
  explicit KLDivLoss(const KlDivOptions& options = {});
};

struct TENON_API CosineSimilarity : Criterion {
  explicit CosineSimilarity(std::int64_t axis = 1, double eps = 1e-8);
};

}  // namespace tenon::nn
