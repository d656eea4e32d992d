#pragma once

// Devices, their memory pools, finding GPUs, and the CPU's threads.

#include <tenon/detail/api.hpp>
#include <tenon/detail/ref.hpp>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

class BackendDevice;
namespace detail {
class DeviceState;
}

struct DeviceInfo {
  std::string id{};    ///< `cpu`, or a backend's name and an ordinal, as in `cuda:0`.
  std::string name{};  ///< The product's name.
  std::size_t total_memory = 0;
  std::size_t free_memory = 0;
  int compute_capability_major = 0;
  int compute_capability_minor = 0;
  int multiprocessors = 0;  ///< On the CPU, the cores that this process may use.
  int warp_size = 0;
};

struct PoolStats {
  std::size_t allocated_bytes = 0;  ///< In use by tensors and buffers.
  std::size_t reserved_bytes = 0;   ///< Taken from the driver: allocated plus cached.
  std::size_t cached_bytes = 0;
  std::size_t allocated_blocks = 0;
  std::size_t reserved_blocks = 0;  ///< Driver allocations now held.
  std::size_t cached_blocks = 0;
  std::size_t peak_allocated_bytes = 0;
  std::uint64_t hits = 0;    ///< Requests served from the cache.
  std::uint64_t misses = 0;  ///< Requests that went to the driver.
};

/// A shared handle to a device and its memory pool, safe to use from any thread.
class TENON_API Device {
 public:
  /// Opens `cpu`, `cuda` (the current GPU) or `cuda:N`; or `NAME` (which is `NAME:0`) or `NAME:N` of the plug-in
  /// `libtenon_NAME.so`. Throws `DeviceError` with the reason if it cannot.
  explicit Device(std::string_view id);
  /// Gives a backend of your own a pool, and makes it usable by a `DeviceSession`.
  explicit Device(std::shared_ptr<BackendDevice> backend);
  explicit Device(detail::Ref<detail::DeviceState> state) noexcept : state_(std::move(state)) {}

  static Device cpu();

  const std::string& id() const noexcept;
  bool is_cpu() const noexcept;
  DeviceInfo info() const;
  BackendDevice& backend() const noexcept;

  /// Waits for all of Tenon's work on this device.
  void synchronize() const;

  PoolStats pool_stats() const;
  void reset_peak_stats() const;
  /// Returns all unused driver allocations.
  void empty_cache() const;
  /// Caps the bytes that the pool may reserve; `std::nullopt` lifts the cap.
  void set_memory_limit(std::optional<std::size_t> bytes) const;
  std::optional<std::size_t> memory_limit() const;

  detail::DeviceState& state() const noexcept;
  friend bool operator==(const Device&, const Device&) = default;

 private:
  detail::Ref<detail::DeviceState> state_;
};

TENON_API std::ostream& operator<<(std::ostream& out, const Device& device);
TENON_API std::ostream& operator<<(std::ostream& out, const DeviceInfo& info);
TENON_API std::ostream& operator<<(std::ostream& out, const PoolStats& stats);

/// Finds and opens GPUs. The first call loads the CUDA plug-in.
class TENON_API GpuContext {
 public:
  static bool is_available();
  /// Why no GPU can be used; empty if one can.
  static std::string unavailable_reason();
  static int device_count();
  /// Every GPU, by ordinal.
  static std::vector<DeviceInfo> devices();
  /// Throws `DeviceError` for an ordinal that does not exist.
  static Device open(int ordinal);
  /// The GPU that `cuda` and `auto` mean from now on, on this thread. A live `DeviceSession` keeps its own.
  static void set_device(int ordinal);
  static int current_device() noexcept;
  /// Waits for the current GPU.
  static void synchronize();
};

/// The threads that Tenon's own CPU loops may use. OpenBLAS keeps its own count.
TENON_API void set_num_threads(int count);
TENON_API int get_num_threads() noexcept;
/// The threads of OpenBLAS's products. Its pthread build has one count for the whole process; OpenMP's is left alone.
TENON_API void set_num_blas_threads(int count);

}  // namespace tenon
