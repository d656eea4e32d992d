// `LossScaler`, the public handle to a session's loss scale.

#include "autograd/loss_scale.hpp"
#include "nn/parameters.hpp"
#include "nn/state_loading.hpp"
#include "runtime/primitives.hpp"

#include <tenon/optim/loss_scaler.hpp>

namespace tenon::optim {

using namespace detail;

LossScaler::LossScaler(const DeviceSession& session) : session_(&session.state()) {}

bool LossScaler::is_enabled() const { return detail::loss_scale_of(*session_) != nullptr; }

double LossScaler::scale() const {
  const auto state = detail::loss_scale_of(*session_);
  return state ? make_tensor(state->scale).item<double>() : 1;
}

std::int64_t LossScaler::skipped_steps() const {
  const auto state = detail::loss_scale_of(*session_);
  return state ? make_tensor(state->skipped_steps).item<std::int64_t>() : 0;
}

Tensor LossScaler::update(const TensorList& parameters) const {
  const DeviceSession::Activation active(*session_);
  const auto state = loss_scale_of(parameters, *session_);
  if (!state) return make_tensor(filled(session_->device(), {}, true, bool_));
  const Override phase(modes.phase, Phase::Optimizer);
  TensorList gradients;
  for (const Tensor& parameter : without_duplicates(parameters)) gradients.push_back(parameter.grad());
  return make_tensor(state->judge(gradients));
}

StateDict LossScaler::state_dict() const {
  const auto state = detail::loss_scale_of(*session_);
  if (!state) return {};
  return {{"scale", make_tensor(state->scale)},
          {"growth_tracker", make_tensor(state->growth_tracker)},
          {"skipped_steps", make_tensor(state->skipped_steps)}};
}

void LossScaler::load_state_dict(const StateDict& values) const {
  load_whole_state("LossScaler", targets_of(state_dict()), values);
}

}  // namespace tenon::optim
