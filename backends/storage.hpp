#pragma once

#include "backends/device_state.hpp"

#include <atomic>
#include <cstdint>

namespace tenon::detail {

/// Bytes on a device, which return to its pool with the last handle. A compiled step makes them without memory.
class Storage final : public Counted {
 public:
  Storage(DeviceState& device, std::size_t bytes) noexcept;
  ~Storage() override;

  /// Takes memory that `queue` may use at once.
  void allocate(const Queue& queue);

  DeviceState& device() const noexcept { return device_; }
  std::size_t bytes() const noexcept { return bytes_; }
  bool has_memory() const noexcept { return block_ != nullptr; }
  std::byte* data() const {
    if (block_ == nullptr) fail_without_memory();
    return block_->address;
  }

  /// Make `queue` wait for whatever other streams have to finish first.
  void before_read(Queue& queue) {
    if ((ordered_.load(std::memory_order_acquire) & bit(queue)) == 0) join_readers(queue);
  }
  void before_write(Queue& queue) {
    if (ordered_.load(std::memory_order_acquire) != bit(queue)) take_over(queue);
  }

  /// Counts writes, so that autograd notices a saved tensor that has changed.
  std::uint64_t version() const noexcept { return version_.load(std::memory_order_relaxed); }
  void bump_version() noexcept { version_.store(version() + 1, std::memory_order_relaxed); }

  /// Unlike its address, never given to another storage.
  std::uint64_t serial() noexcept {
    const std::uint64_t known = serial_.load(std::memory_order_relaxed);
    return known != 0 ? known : take_serial();
  }

  /// How many of the handles are a recorder's, which do not make the elements visible to the program.
  std::atomic<int> recorder_handles = 0;

 private:
  static std::uint64_t bit(const Queue& queue) noexcept { return std::uint64_t{1} << queue.number(); }

  std::uint64_t take_serial() noexcept;
  void join_readers(Queue& queue);
  void take_over(Queue& queue);
  [[noreturn]] static void fail_without_memory();

  DeviceState& device_;
  std::size_t bytes_;
  Pool::Block* block_ = nullptr;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<std::uint64_t> serial_ = 0;
  std::atomic<std::size_t> writer_ = 0;
  std::atomic<std::uint64_t> ordered_ = 0;  ///< The writer's queue, and those that have read since.
};

Ref<Storage> make_storage(DeviceState& device, std::size_t bytes, const Queue& queue);

}  // namespace tenon::detail
