// Looks a launch's kernel up by its key, and has the backend prepare a new one.

#include "runtime/stream_context.hpp"

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"

namespace tenon::detail {

std::size_t StreamContext::KeyHash::operator()(const LaunchKey& key) const {
  return hash_words({key.data(), key.size()});
}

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
  return remember(std::move(key), std::make_shared<const Entry>(Entry{device_->backend().prepare(op), launch.code()}));
}

std::shared_ptr<const StreamContext::Entry> StreamContext::find(const LaunchKey& key) {
  const std::size_t hash = KeyHash()(key);
  auto& [recent_hash, recent] = recent_[hash >> 56U];
  const std::scoped_lock lock(mutex_);
  if (recent == nullptr || recent_hash != hash || recent->first != key) {
    const auto found = kernels_.find(key);
    if (found == kernels_.end()) return nullptr;
    recent_hash = hash;
    recent = &*found;
  }
  return recent->second;
}

std::shared_ptr<const StreamContext::Entry> StreamContext::remember(LaunchKey key, std::shared_ptr<const Entry> entry) {
  const std::scoped_lock lock(mutex_);
  if (kernels_.size() >= max_kernels) {
    queue_.drain();
    // Only some go, so that a program with a few more shapes than fit still finds most of its kernels.
    std::size_t seen = 0;
    std::erase_if(kernels_, [&](const auto& /*entry*/) { return seen++ % 4 == 0; });
    recent_.fill({});
  }
  return kernels_.emplace(std::move(key), std::move(entry)).first->second;
}

}  // namespace tenon::detail
