// Best-fit allocation, with splitting, merging and reuse in stream order.

#include "backends/pool.hpp"

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/layout.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

namespace tenon::detail {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
constexpr std::size_t largest_small = mebibyte;
constexpr std::size_t segment_unit = 2 * mebibyte;
constexpr std::size_t host_segment = 64 * mebibyte;

/// Gives the whole huge pages of a free block back to the system, and keeps their addresses.
void discard_pages(const Pool::Block& block) noexcept {
  const auto address = std::bit_cast<std::uintptr_t>(block.address);
  const std::size_t skipped = round_up(address, segment_unit) - address;
  if (block.size <= skipped) return;
  madvise(block.address + skipped, (block.size - skipped) / segment_unit * segment_unit, MADV_DONTNEED);
}

/// Whether so much of a free block would reach into a huge page at the end of its segment, which may be untouched.
bool reaches_new_page(const Pool::Block& block, std::size_t size) noexcept {
  const auto address = std::bit_cast<std::uintptr_t>(block.address);
  return block.after == nullptr && address + size > round_up(address, segment_unit);
}

}  // namespace

bool Pool::BestFit::operator()(const Block* a, const Block* b) const noexcept {
  return std::tie(a->stream, a->small, a->size, a->address) < std::tie(b->stream, b->small, b->size, b->address);
}

Pool::Pool(BackendDevice& backend, std::function<void()> wait_for_device, bool is_host)
    : backend_(backend),
      wait_for_device_(std::move(wait_for_device)),
      is_host_(is_host),
      mutex_(is_host ? new_fork_safe_mutex() : own_mutex_) {}

Pool::~Pool() {
  merge_recent();
  for (Block* segment : cached_) {
    backend_.free(segment->address);
    delete segment;
  }
}

Pool::Block* Pool::allocate(std::size_t bytes, std::size_t stream) {
  const std::scoped_lock lock(mutex_);
  if (bytes > SIZE_MAX / 2 || (successes_left_ && (*successes_left_)-- == 0)) fail_request(bytes);
  const std::size_t size = round_up(std::max<std::size_t>(bytes, 1), granule);
  if (stream >= recent_.size()) recent_.resize(stream + 1, Recent{});

  Block* block = nullptr;
  if (size / granule <= recent_classes && recent_[stream][size / granule] != nullptr) {
    Block*& newest = recent_[stream][size / granule];
    block = std::exchange(newest, newest->next_recent);
    --recent_count_;
  } else {
    if (!spare_) spare_ = new_block();
    block = take_cached(size, stream);
  }
  if (block == nullptr && recent_count_ > 0) {
    merge_recent();
    block = take_cached(size, stream);
  }
  ++(block != nullptr ? stats_.hits : stats_.misses);
  if (block == nullptr) block = take_from_driver(size, stream);
  if (block == nullptr) fail_request(bytes);

  ++stats_.allocated_blocks;
  stats_.allocated_bytes += block->size;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  highest_use_ = std::max(highest_use_, stats_.allocated_bytes);
  return block;
}

void Pool::release(Block* block) noexcept {
  const std::scoped_lock lock(mutex_);
  --stats_.allocated_blocks;
  stats_.allocated_bytes -= block->size;
  if (block->size / granule > recent_classes) return merge_and_cache(block);
  block->next_recent = std::exchange(recent_[block->stream][block->size / granule], block);
  ++recent_count_;
}

void Pool::expect(std::span<const std::size_t> sizes, std::size_t stream) {
  std::size_t small = 0;
  std::size_t large = 0;
  for (const std::size_t bytes : sizes)
    (bytes <= largest_small ? small : large) += round_up(std::min(bytes, host_segment), granule);
  const std::scoped_lock lock(mutex_);
  // Otherwise the pool has pages to fill, and a loop of such hints would pile up segments.
  if (!is_host_ || limit_ || small + large < 2 * stats_.reserved_bytes) return;
  for (const auto& [total, is_small] : {std::pair(small, true), std::pair(large, false)}) {
    if (total == 0 || total >= host_segment) continue;  // Beside so much, a huge page is nothing.
    if (Block* segment = new_segment(total, stream, is_small)) cache(segment);
  }
}

std::shared_ptr<void> Pool::allocate_scratch(std::size_t bytes) {
  std::unique_lock lock(mutex_);
  Block* segment = new_segment(bytes, 0, false);
  if (segment == nullptr) {
    release_segments();
    segment = new_segment(bytes, 0, false);
  }
  lock.unlock();
  if (segment == nullptr) return nullptr;
  return {segment->address, [this, segment](void* /*memory*/) {
            const std::scoped_lock again(mutex_);
            free_segment(segment);
          }};
}

void Pool::free_segment(Block* segment) noexcept {
  stats_.reserved_bytes -= segment->size;
  --stats_.reserved_blocks;
  backend_.free(segment->address);
  delete segment;
}

std::unique_ptr<Pool::Block> Pool::new_block() {
  auto block = std::make_unique<Block>();
  block->node = Cache{block.get()}.extract(block.get());
  return block;
}

void Pool::cache(Block* block) noexcept {
  block->free = true;
  cached_.insert(std::move(block->node));
}

Pool::Block* Pool::take_cached(std::size_t size, std::size_t stream) {
  Block wanted{.size = size, .stream = stream, .small = size <= largest_small};
  const auto found = cached_.lower_bound(&wanted);
  if (found == cached_.end() || (*found)->stream != stream || (*found)->small != wanted.small) return nullptr;
  Block* block = *found;
  // Sizes that never come back would otherwise go through a whole segment, and have the system commit each page of it.
  if (is_host_ && wanted.small && recent_count_ > 0 && reaches_new_page(*block, size)) return nullptr;
  block->node = cached_.extract(found);
  block->free = false;
  return split(block, size);
}

/// The host commits a huge page at a time, so a segment wastes the rest of the last one that it uses, and nothing of
/// those beyond. Few and large segments therefore take the least memory. A limit counts untouched pages too.
std::size_t Pool::segment_size(std::size_t size) const noexcept {
  const bool is_roomy = is_host_ && !limit_ && stats_.reserved_bytes > 0;
  return std::max(round_up(size, segment_unit), is_roomy ? host_segment : 0);
}

Pool::Block* Pool::take_from_driver(std::size_t size, std::size_t stream) {
  // Sizes that keep growing leave segments that nothing fits, and on the host no failure would ever clear them.
  constexpr std::size_t slack = 256 * mebibyte;
  if (stats_.reserved_bytes > 2 * highest_use_ + slack) release_segments();

  const bool small = size <= largest_small;
  Block* segment = new_segment(segment_size(size), stream, small);
  if (segment == nullptr) {
    release_segments();
    segment = new_segment(size, stream, small);
  }
  return segment != nullptr ? split(segment, size) : nullptr;
}

Pool::Block* Pool::new_segment(std::size_t size, std::size_t stream, bool small) {
  if (limit_ && stats_.reserved_bytes + size > *limit_) return nullptr;
  std::unique_ptr<Block> segment = new_block();
  *segment = {.size = size, .stream = stream, .small = small, .node = std::move(segment->node)};
  segment->address = static_cast<std::byte*>(backend_.allocate(size));
  if (segment->address == nullptr) return nullptr;
  stats_.reserved_bytes += size;
  ++stats_.reserved_blocks;
  return segment.release();
}

Pool::Block* Pool::split(Block* block, std::size_t size) noexcept {
  if (block->size == size) return block;
  Block* rest = spare_.release();
  *rest = {.address = block->address + size,
           .size = block->size - size,
           .stream = block->stream,
           .small = block->small,
           .before = block,
           .after = block->after,
           .node = std::move(rest->node)};
  if (rest->after != nullptr) rest->after->before = rest;
  block->after = rest;
  block->size = size;
  cache(rest);
  return block;
}

void Pool::merge_and_cache(Block* block) noexcept {
  const auto absorb_next = [this](Block* first) {
    Block* second = first->after;
    first->size += second->size;
    first->after = second->after;
    if (first->after != nullptr) first->after->before = first;
    spare_.reset(second);
  };
  if (block->after != nullptr && block->after->free) {
    block->after->node = cached_.extract(block->after);
    absorb_next(block);
  }
  if (block->before != nullptr && block->before->free) {
    block = block->before;
    block->node = cached_.extract(block);
    absorb_next(block);
  }
  cache(block);
}

void Pool::merge_recent() {
  for (Recent& lists : recent_) {
    for (Block*& newest : lists) {
      while (newest != nullptr) merge_and_cache(std::exchange(newest, newest->next_recent));
    }
  }
  recent_count_ = 0;
}

void Pool::release_segments() {
  merge_recent();
  wait_for_device_();
  for (auto next = cached_.begin(); next != cached_.end();) {
    Block* block = *next;
    if (block->before != nullptr || block->after != nullptr) {
      if (is_host_) discard_pages(*block);
      ++next;
      continue;
    }
    next = cached_.erase(next);
    free_segment(block);
  }
}

void Pool::fail_request(std::size_t bytes) const {
  const DeviceInfo info = backend_.info();
  fail<OutOfMemory>("{} is out of memory: asked for {} with {} free, {} in use, {} cached{}; try a smaller batch",
                    info.id, byte_text(bytes), byte_text(info.free_memory), byte_text(stats_.allocated_bytes),
                    byte_text(stats_.reserved_bytes - stats_.allocated_bytes),
                    limit_ ? text(", under a limit of {}", byte_text(*limit_)) : "");
}

void Pool::empty_cache() {
  const std::scoped_lock lock(mutex_);
  release_segments();
}

PoolStats Pool::stats() const {
  const std::scoped_lock lock(mutex_);
  PoolStats stats = stats_;
  stats.cached_bytes = stats.reserved_bytes - stats.allocated_bytes;
  stats.cached_blocks = cached_.size() + recent_count_;
  return stats;
}

void Pool::reset_peak() {
  const std::scoped_lock lock(mutex_);
  stats_.peak_allocated_bytes = stats_.allocated_bytes;
}

void Pool::set_limit(std::optional<std::size_t> bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  if (bytes && stats_.reserved_bytes > *bytes) release_segments();
}

std::optional<std::size_t> Pool::limit() const {
  const std::scoped_lock lock(mutex_);
  return limit_;
}

}  // namespace tenon::detail
