#pragma once

// The caching allocator over a backend's raw memory.

#include <tenon/backend/device.hpp>

#include <array>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

namespace tenon::detail {

/// A caching allocator over a backend's raw memory. Large driver allocations (segments) are split by best fit and
/// merged again on release. A block returns to the stream that it was made for, where reuse needs no waiting.
class Pool : Scope {
 public:
  struct Block;

 private:
  struct BestFit {
    bool operator()(const Block* a, const Block* b) const noexcept;
  };
  using Cache = std::set<Block*, BestFit>;

 public:
  struct Block {
    std::byte* address = nullptr;
    std::size_t size = 0;
    std::size_t stream = 0;
    bool small = false;  ///< Small blocks have segments of their own, so that they cannot pin large ones.
    bool free = false;
    Block* before = nullptr;  ///< Neighbours in the segment.
    Block* after = nullptr;
    Block* next_recent = nullptr;
    Cache::node_type node{};  ///< Kept while it is out of the cache, so that releasing it allocates nothing.
  };

  /// `wait_for_device` must return only once no enqueued work can touch a released block.
  Pool(BackendDevice& backend, std::function<void()> wait_for_device, bool is_host);
  ~Pool();

  /// Throws `OutOfMemory` if there is no room even with the cache released.
  Block* allocate(std::size_t bytes, std::size_t stream);
  void release(Block* block) noexcept;
  /// A hint that blocks of these sizes follow and will last, as a model's weights do. On the host they may get segments
  /// that they fill, and so leave no huge page partly used.
  void expect(std::span<const std::size_t> sizes, std::size_t stream);
  /// Memory that counts as reserved while it lasts, and then goes straight back to the driver. Null without room.
  std::shared_ptr<void> allocate_scratch(std::size_t bytes);

  void empty_cache();
  PoolStats stats() const;
  void reset_peak();
  void set_limit(std::optional<std::size_t> bytes);
  std::optional<std::size_t> limit() const;
  /// For tests, since most requests never reach the backend: the one after `successes` more throws `OutOfMemory`.
  /// True if the failure that the call before asked for has happened.
  bool fail_after(std::optional<std::int64_t> successes) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(successes_left_, successes).value_or(0) < 0;
  }

 private:
  static constexpr std::size_t granule = 256;
  static constexpr std::size_t recent_classes = 256;
  /// Lately released blocks of each small size, kept whole so that the next request costs one pop.
  using Recent = std::array<Block*, recent_classes + 1>;

  static std::unique_ptr<Block> new_block();
  void cache(Block* block) noexcept;
  Block* take_cached(std::size_t size, std::size_t stream);
  std::size_t segment_size(std::size_t size) const noexcept;
  Block* take_from_driver(std::size_t size, std::size_t stream);
  Block* new_segment(std::size_t size, std::size_t stream, bool small);
  void free_segment(Block* segment) noexcept;
  Block* split(Block* block, std::size_t size) noexcept;
  void merge_and_cache(Block* block) noexcept;
  void merge_recent();
  void release_segments();
  [[noreturn]] void fail_request(std::size_t bytes) const;

  BackendDevice& backend_;
  std::function<void()> wait_for_device_;
  bool is_host_;
  std::mutex own_mutex_;
  std::mutex& mutex_;
  Cache cached_;
  std::unique_ptr<Block> spare_;  ///< For the rest of a split, made before anything changes.
  std::vector<Recent> recent_;    ///< For each stream.
  std::size_t recent_count_ = 0;
  std::optional<std::size_t> limit_;
  std::size_t highest_use_ = 0;  ///< The peak, never reset.
  PoolStats stats_;
  std::optional<std::int64_t> successes_left_;
};

}  // namespace tenon::detail
