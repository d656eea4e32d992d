#pragma once

// A session's stream and kernel cache on one device.

#include "runtime/launch.hpp"

#include <mutex>
#include <unordered_map>

namespace tenon::detail {

/// A queue, and the kernels that the session has prepared on its device.
class StreamContext : Scope {
 public:
  struct Entry {
    backend::Prepared prepared;
    std::shared_ptr<const void> code;  ///< Its address is in the key.
  };

  explicit StreamContext(DeviceState& device);
  ~StreamContext();

  DeviceState& device() const noexcept { return *device_; }
  Queue& queue() const noexcept { return queue_; }

  /// The kernel for `launch`, or the backend's refusal.
  std::shared_ptr<const Entry> prepare(const Launch& launch);
  /// Null if no kernel has this key.
  std::shared_ptr<const Entry> find(const LaunchKey& key);
  /// Gives the entry that has the key afterwards.
  std::shared_ptr<const Entry> remember(LaunchKey key, std::shared_ptr<const Entry> entry);

 private:
  struct KeyHash {
    /// Not `noexcept`, so that the table stores hashes and does not read the long keys of its neighbours.
    std::size_t operator()(const LaunchKey& key) const;
  };
  /// Programs whose shapes never repeat must not grow without bound.
  static constexpr std::size_t max_kernels = 8192;

  Ref<DeviceState> device_;
  Queue& queue_;
  std::mutex mutex_;
  using Kernels = std::unordered_map<LaunchKey, std::shared_ptr<const Entry>, KeyHash>;
  Kernels kernels_;
  /// By the top bits of the hash. The table itself divides by a prime, which costs as much as a small kernel.
  std::array<std::pair<std::size_t, const Kernels::value_type*>, 256> recent_{};
};

}  // namespace tenon::detail
