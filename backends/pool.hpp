#pragma once

#include <tenon/backend/device.hpp>

#include <array>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

namespace tenon::detail {

/// A caching allocator over a backend's raw memory. Large driver allocations (segments) are split by best fit and
/// merged again on release. A block returns to the stream that it was made for, where reuse needs no waiting.
class Pool : Scope {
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
  };

  /// `wait_for_device` must return only once no enqueued work can touch a released block.
  Pool(BackendDevice& backend, std::function<void()> wait_for_device);
  ~Pool();

  /// Throws `OutOfMemory` if there is no room even with the cache released.
  Block* allocate(std::size_t bytes, std::size_t stream);
  void release(Block* block) noexcept;

  void empty_cache();
  PoolStats stats() const;
  void reset_peak();
  void set_limit(std::optional<std::size_t> bytes);
  std::optional<std::size_t> limit() const;

 private:
  struct BestFit {
    bool operator()(const Block* a, const Block* b) const noexcept;
  };

  static constexpr std::size_t granule = 256;
  static constexpr std::size_t recent_classes = 256;
  /// Lately released blocks of each small size, kept whole so that the next request costs one pop.
  using Recent = std::array<Block*, recent_classes + 1>;

  Block* take_cached(std::size_t size, std::size_t stream);
  Block* take_from_driver(std::size_t size, std::size_t stream);
  Block* new_segment(std::size_t size, std::size_t stream, bool small);
  Block* split(Block* block, std::size_t size);
  void merge_and_cache(Block* block);
  void merge_recent();
  void release_segments();
  [[noreturn]] void fail_request(std::size_t bytes) const;

  BackendDevice& backend_;
  std::function<void()> wait_for_device_;
  mutable std::mutex mutex_;
  std::set<Block*, BestFit> cached_;
  std::vector<Recent> recent_;  ///< For each stream.
  std::size_t recent_count_ = 0;
  std::optional<std::size_t> limit_;
  std::size_t highest_use_ = 0;  ///< The peak, never reset.
  PoolStats stats_;
};

}  // namespace tenon::detail
