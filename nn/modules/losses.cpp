// The loss modules.

#include <tenon/nn/losses.hpp>
#include <tenon/ops/distances.hpp>

namespace tenon::nn {

Criterion::Criterion(std::string_view description, std::function<Tensor(const Tensor&, const Tensor&)> function)
    : Module(description), function_(std::move(function)) {
  allow_hooks();
}

Tensor Criterion::operator()(const Tensor& input, const Tensor& target) const {
  const Tensor x = before_call(input);
  return after_call(x, forward(x, target));
}

MSELoss::MSELoss(const LossOptions& options)
    : Criterion("MSELoss()", [=](const Tensor& a, const Tensor& b) { return mse_loss(a, b, options); }) {}

L1Loss::L1Loss(const LossOptions& options)
    : Criterion("L1Loss()", [=](const Tensor& a, const Tensor& b) { return l1_loss(a, b, options); }) {}

SmoothL1Loss::SmoothL1Loss(const SmoothL1LossOptions& options)
    : Criterion("SmoothL1Loss()", [=](const Tensor& a, const Tensor& b) { return smooth_l1_loss(a, b, options); }) {}

HuberLoss::HuberLoss(const HuberLossOptions& options)
    : Criterion("HuberLoss()", [=](const Tensor& a, const Tensor& b) { return huber_loss(a, b, options); }) {}

CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyOptions& options)
    : Criterion("CrossEntropyLoss()", [=](const Tensor& a, const Tensor& b) { return cross_entropy(a, b, options); }) {}

NLLLoss::NLLLoss(const NllLossOptions& options)
    : Criterion("NLLLoss()", [=](const Tensor& a, const Tensor& b) { return nll_loss(a, b, options); }) {}

BCELoss::BCELoss(const BceOptions& options)
    : Criterion("BCELoss()", [=](const Tensor& a, const Tensor& b) { return binary_cross_entropy(a, b, options); }) {}

BCEWithLogitsLoss::BCEWithLogitsLoss(const BceWithLogitsOptions& options)
    : Criterion("BCEWithLogitsLoss()",
                [=](const Tensor& a, const Tensor& b) { return binary_cross_entropy_with_logits(a, b, options); }) {}

KLDivLoss::KLDivLoss(const KlDivOptions& options)
    : Criterion("KLDivLoss()", [=](const Tensor& a, const Tensor& b) { return kl_div(a, b, options); }) {}

CosineSimilarity::CosineSimilarity(std::int64_t axis, double eps)
    : Criterion("CosineSimilarity()",
                [=](const Tensor& a, const Tensor& b) { return cosine_similarity(a, b, axis, eps); }) {}

}  // namespace tenon::nn
