#include "runtime/modes.hpp"

#include "autograd/host_access.hpp"
#include "core/fail.hpp"
#include "core/process_mutex.hpp"

#include <tenon/autograd.hpp>

#include <mutex>
#include <set>

namespace tenon {

using detail::modes;

constinit thread_local detail::Modes detail::modes;

const char* detail::lasting_name(std::string_view name) {
  static std::mutex& mutex = new_process_mutex();
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names->emplace(name).first->c_str();
}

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
