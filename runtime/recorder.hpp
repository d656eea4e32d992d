#pragma once

// The interface by which a compiled step takes a thread's launches.

#include "runtime/launch.hpp"
#include "runtime/modes.hpp"

namespace tenon::detail {

struct TensorImpl;
class Collective;
class HostFlag;

/// While `modes.recorder` is set, it takes the thread's launches instead of the device, and hears of all host state
/// that they depend on.
class Recorder : Scope {
 public:
  virtual ~Recorder() = default;

  virtual void launch(Session& session, DeviceState& device, const Launch& launch) = 0;
  virtual void transfer(Session& session, const View& to, const View& from) = 0;
  virtual void collective(Session& session, const std::shared_ptr<const Collective>& exchange, const View& to,
                          const View& from) = 0;
  /// New storage: either without memory, or a constant that the host has filled.
  virtual void adopt(const Ref<Storage>& storage) = 0;

  /// Counts launches, transfers and collectives, so that a `Transaction` that fails can take its own back.
  virtual std::size_t launch_count() const noexcept = 0;
  virtual void forget_launches_after(std::size_t count) noexcept = 0;

  /// The `touch` calls come before the access. `touch` is for tensors made outside the recording.
  virtual void touch(TensorImpl& tensor) = 0;
  virtual void touch_gradient(TensorImpl& leaf, bool reads) = 0;
  virtual void touch_flag(HostFlag& flag, bool reads) = 0;
};

/// A switch on the host that a compiled step may depend on or set, such as a module's train or eval.
class HostFlag final : public Counted {
 public:
  explicit HostFlag(bool initial) noexcept : value(initial) {}

  bool get() {
    if (modes.recorder != nullptr) modes.recorder->touch_flag(*this, true);
    return value;
  }
  void set(bool wanted) {
    if (modes.recorder != nullptr) modes.recorder->touch_flag(*this, false);
    value = wanted;
  }

  std::atomic<bool> value;
};

/// Throws `CompileError` inside a compiled step, where no value exists yet.
void require_values(const char* op);
/// Throws `CompileError` inside a compiled step, since a replay would not repeat the use of raw memory.
void refuse_addresses_in_step(const char* op);

}  // namespace tenon::detail
