#pragma once

// The bytes that tensors share.

#include "backends/claims.hpp"
#include "backends/device_state.hpp"
#include "core/recycled.hpp"

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

namespace tenon::detail {

/// Bytes on a device, which return to its pool with the last handle. A compiled step makes them without memory, and
/// `from_blob` over memory of the host program. Storages that overlap are only read.
class Storage final : public Counted, public Recycled<Storage> {
 public:
  Storage(DeviceState& device, std::size_t bytes) noexcept;
  ~Storage() override;

  /// Takes memory that `queue` may use at once.
  void allocate(const Queue& queue);
  /// Takes the memory of `lender`, which has the `capacity` and no other use until this storage lets go of it.
  void allocate_from(Ref<Storage> lender);
  /// Gives back memory that `allocate` or `allocate_from` took. Its values are lost.
  void deallocate() noexcept;

  DeviceState& device() const noexcept { return device_; }
  std::size_t bytes() const noexcept { return bytes_; }
  /// The bytes of its block from the pool, if it has one.
  std::size_t capacity() const noexcept { return block_ != nullptr ? block_->size : 0; }
  bool has_memory() const noexcept { return address() != nullptr || has_been_spaced_; }
  bool is_borrowed() const noexcept { return address() != nullptr && block_ == nullptr; }
  bool may_be_borrowed() const noexcept { return stands_for_borrowed_ || is_borrowed(); }
  /// For a storage without memory, which takes the place of one that may be the host program's.
  void stand_for_borrowed() noexcept { stands_for_borrowed_ = true; }
  /// Whether the host program has had its address.
  bool is_exposed() const noexcept { return is_exposed_.load(std::memory_order_acquire); }
  bool is_read_only() const noexcept { return is_read_only_; }
  /// Runs pending work that writes to it first.
  std::byte* data() const {
    if (claims.load() >= claimed_for_writing) [[unlikely]]
      settle();
    std::byte* const first = address();
    return first != nullptr ? first : close_gaps();
  }

  /// The bytes may lie in equal runs with a gap after each, for a longer storage to grow into. Those runs
  /// never change: `data` moves them to memory of this storage's own.
  struct Spacing {
    Ref<Storage> memory{};
    std::int64_t runs = 1;
    std::int64_t pitch = 0;  ///< The bytes of a run and its gap.
  };
  /// For one without memory.
  void keep_spaced(Spacing spacing) noexcept;
  bool is_spaced() const noexcept { return has_been_spaced_ && address() == nullptr; }
  /// Without memory unless it `is_spaced`.
  Spacing spacing() const;
  /// 1 if a compiled step has made it by extending another. Below 0, so many more extensions are to leave no gaps.
  std::atomic<int> extensions = 0;

  /// Memory of the host program, in the order of `queue`.
  struct ExternalMemory {
    std::byte* address = nullptr;
    std::size_t bytes = 0;
    DType dtype = float32;
    std::function<void()> deleter;  ///< May be empty.
    bool is_counted = false;        ///< `deleter` drops one of several references, and frees only with the last.
    bool is_read_only = false;
  };
  /// The storage that holds these bytes already, else a new one. Takes `deleter` from `external` if it will call it.
  static Ref<Storage> borrow(DeviceState& device, Queue& queue, ExternalMemory& external);
  /// Notes that the host program has the address, and so may come back with it to `borrow`.
  void expose(DType dtype);

  /// Make `queue` wait for whatever other streams have to finish first.
  void before_read(Queue& queue) {
    if ((ordered_.load(std::memory_order_acquire) & bit(queue)) == 0) join_readers(queue);
  }
  /// A write also waits for pending work that uses the storage.
  void before_write(Queue& queue) {
    if (claims.load() != 0) [[unlikely]]
      settle();
    if (ordered_.load(std::memory_order_acquire) != bit(queue)) take_over(queue);
  }

  /// Counts writes, so that autograd notices a saved tensor that has changed.
  std::uint64_t version() const noexcept { return version_.load(std::memory_order_relaxed); }
  /// Comes before each write, and throws `ValueError` if the memory may only be read.
  void bump_version() {
    if (is_read_only_ || may_overlap_.load(std::memory_order_relaxed)) [[unlikely]]
      check_writable();
    version_.store(version() + 1, std::memory_order_relaxed);
  }

  /// Unlike its address, never given to another storage.
  std::uint64_t serial() noexcept {
    const std::uint64_t known = serial_.load(std::memory_order_relaxed);
    return known != 0 ? known : take_serial();
  }

  /// Storages that are made from now on have this generation, or a later one.
  static std::uint64_t begin_generation() noexcept;
  std::uint64_t generation() const noexcept { return generation_; }

  /// A hash of how the contents were computed, and the version that it describes; see `runtime/provenance.hpp`.
  struct Provenance {
    std::atomic<std::uint64_t> hash = 0;
    std::atomic<std::uint64_t> version = 0;
  };
  Provenance provenance;

  /// See `autograd/host_writes.hpp`.
  struct HostWrites {
    std::atomic<bool> are_possible = false;
    std::atomic<bool> has_been_saved = false;
    std::atomic<bool> has_first_checksum = false;
    Ref<Storage> first_checksum;  ///< Of all elements when writes became possible, for what was saved before.
  };
  HostWrites host_writes;

  /// What one `vmap` keeps with a storage that stands for a sample's elements; see `runtime/batching.hpp`.
  struct Samples {
    std::uint64_t batching;  ///< Which one.
    Ref<Storage> all{};      ///< The samples' bytes, one after another. Null until the first write.
    std::int64_t first_byte = 0;
    bool is_argument = false;
    std::unique_ptr<Samples> next{};  ///< For another, where they nest.
  };
  std::unique_ptr<Samples> samples;
  /// Whether its values are kept by a `vmap` that began after `batching`, so that any of its own are stale.
  bool has_samples_after(std::uint64_t batching) const noexcept {
    for (const Samples* each = samples.get(); each != nullptr; each = each->next.get()) {
      if (each->all && each->batching > batching) return true;
    }
    return false;
  }

  /// All that compiled steps keep with a storage: who uses it, and its number in the last piece to take it.
  StorageClaims claims;
  std::atomic<std::uint32_t> place_in_piece = 0;

  [[noreturn]] static void fail_without_memory();

 private:
  static std::uint64_t bit(const Queue& queue) noexcept { return std::uint64_t{1} << queue.number(); }

  std::byte* address() const noexcept { return data_.load(std::memory_order_acquire); }
  /// Throws if it has no memory at all.
  std::byte* close_gaps() const;
  void destroy() const noexcept override;
  void check_writable();
  std::uint64_t take_serial() noexcept;
  void join_readers(Queue& queue);
  void take_over(Queue& queue);
  void settle() const { Claimant::settle(claims.load()); }

  DeviceState& device_;
  std::size_t bytes_;
  std::uint64_t generation_;
  Pool::Block* block_ = nullptr;
  Ref<Storage> lender_;
  std::atomic<std::byte*> data_ = nullptr;
  Spacing spacing_;
  bool has_been_spaced_ = false;
  bool is_read_only_ = false;
  bool stands_for_borrowed_ = false;
  std::atomic<bool> is_exposed_ = false;
  std::atomic<bool> may_overlap_ = false;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<std::uint64_t> serial_ = 0;
  std::atomic<std::size_t> writer_ = 0;
  std::atomic<std::uint64_t> ordered_ = 0;  ///< The writer's queue, and those that have read since.
};

Ref<Storage> make_storage(DeviceState& device, std::size_t bytes, const Queue& queue);

}  // namespace tenon::detail
