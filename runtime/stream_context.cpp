// Looks a launch's kernel up by its key, and has the backend prepare a new one.

#include "runtime/stream_context.hpp"

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"

#include <algorithm>

namespace tenon::detail {

StreamContext::StreamContext(DeviceState& device) : device_(&device), queue_(device.borrow_queue()) {}

StreamContext::~StreamContext() {
  if (device_->is_inherited()) return;
  // The queue's next user must not inherit these kernels' errors.
  try {
    queue_.synchronize();
  } catch (const Error& error) {
    warn(text("a DeviceSession ended with an error that nobody had waited for: {}", error.what()));
  }
  device_->return_queue(queue_);
}

std::shared_ptr<const StreamContext::Entry> StreamContext::prepare(const Launch& launch) {
  LaunchKey key;
  write_key(launch, key);
  if (std::shared_ptr<const Entry> known = find(key)) return known;
  const Op op = describe(launch);
  // Without the lock, since preparing may compile.
  return remember(key, std::make_shared<const Entry>(Entry{device_->backend().prepare(op), launch.code()}));
}

StreamContext::Slot& StreamContext::slot_for(std::span<const std::int64_t> key, std::uint64_t hash) {
  for (std::size_t at = hash >> 32U;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (!slot.entry || (slot.hash == hash && std::ranges::equal(slot.key, key))) return slot;
  }
}

std::shared_ptr<const StreamContext::Entry> StreamContext::find(const LaunchKey& key) {
  const std::uint64_t hash = hash_words(key);
  const std::scoped_lock lock(mutex_);
  return slot_for(key, hash).entry;
}

void StreamContext::make_room() {
  const bool is_full = kernel_count_ >= max_kernels;
  if (is_full) queue_.drain();
  std::vector<Slot> old(is_full ? slots_.size() : 2 * slots_.size());
  old.swap(slots_);
  kernel_count_ = 0;
  std::size_t seen = 0;
  for (Slot& slot : old) {
    // Only some go, so that a program with a few more shapes than fit still finds most of its kernels.
    if (!slot.entry || (is_full && seen++ % 4 == 0)) continue;
    Slot& place = slot_for(slot.key, slot.hash);
    place = std::move(slot);
    ++kernel_count_;
  }
}

std::shared_ptr<const StreamContext::Entry> StreamContext::remember(const LaunchKey& key,
                                                                    std::shared_ptr<const Entry> entry) {
  const std::uint64_t hash = hash_words(key);
  const std::scoped_lock lock(mutex_);
  if (2 * kernel_count_ >= std::ssize(slots_)) make_room();
  Slot& slot = slot_for(key, hash);
  if (slot.entry) return slot.entry;
  slot = {hash, {key.begin(), key.end()}, std::move(entry)};
  ++kernel_count_;
  return slot.entry;
}

}  // namespace tenon::detail
