#pragma once

// A session's stream and kernel cache on one device.

#include "runtime/launch.hpp"

#include <mutex>
#include <span>

namespace tenon::detail {

/// A queue, and the kernels that the session has prepared on its device.
class StreamContext : Scope {
 public:
  struct Entry {
    backend::Prepared prepared;
    std::shared_ptr<const void> code;  ///< Its address is in the key.
  };

  /// Programs whose shapes never repeat must not grow without bound.
  static constexpr std::int64_t max_kernels = 8192;

  explicit StreamContext(DeviceState& device);
  ~StreamContext();

  DeviceState& device() const noexcept { return *device_; }
  Queue& queue() const noexcept { return queue_; }

  /// The kernel for `launch`, or the backend's refusal.
  std::shared_ptr<const Entry> prepare(const Launch& launch);
  /// Null if no kernel has this key.
  std::shared_ptr<const Entry> find(const LaunchKey& key);
  /// Gives the entry that has the key afterwards.
  std::shared_ptr<const Entry> remember(const LaunchKey& key, std::shared_ptr<const Entry> entry);

 private:
  /// Open addressing: among the kernels of many sizes, each pointer that a search follows misses the caches.
  struct Slot {
    std::uint64_t hash = 0;
    std::vector<std::int64_t> key{};
    std::shared_ptr<const Entry> entry{};  ///< Null if the slot is free.
  };

  /// The one that has the key, or else the free one that it would take.
  Slot& slot_for(std::span<const std::int64_t> key, std::uint64_t hash);
  /// Grows the table, or drops some kernels.
  void make_room();

  Ref<DeviceState> device_;
  Queue& queue_;
  std::mutex mutex_;
  std::vector<Slot> slots_ = std::vector<Slot>(64);  ///< A power of two, at most half in use.
  std::int64_t kernel_count_ = 0;
};

}  // namespace tenon::detail
