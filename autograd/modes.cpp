// The public scopes that set a thread's modes.

#include "autograd/host_access.hpp"
#include "core/fail.hpp"

#include <tenon/autograd.hpp>

namespace tenon {

using detail::modes;

GradMode::GradMode(bool enabled) noexcept : previous_(std::exchange(modes.gradients, enabled)) {
  if (modes.host_access != nullptr && !enabled) modes.host_access->has_cut = true;
}
GradMode::~GradMode() { modes.gradients = previous_; }
bool is_grad_enabled() noexcept { return modes.gradients; }

Autocast::Autocast(std::optional<DType> dtype)
    : previous_(modes.autocast.dtype()), is_nested_(modes.autocast.is_chosen()) {
  if (dtype && !detail::is_half(*dtype)) {
    detail::fail<DTypeError>("Autocast: the dtype must be bfloat16 or float16, not {}", *dtype);
  }
  modes.autocast = dtype;
}
Autocast::~Autocast() { modes.autocast = is_nested_ ? previous_ : detail::AutocastMode(); }

DetectAnomaly::DetectAnomaly() noexcept : previous_(std::exchange(modes.detect_anomaly, true)) {}
DetectAnomaly::~DetectAnomaly() { modes.detect_anomaly = previous_; }

}  // namespace tenon
