#include "autograd/lane.hpp"

#include "backends/log.hpp"
#include "kernels/fail.hpp"

namespace tenon::detail {

std::size_t Lane::KeyHash::operator()(const LaunchKey& key) const noexcept {
  std::uint64_t hash = 0;
  for (const std::int64_t word : key) hash = mix_hash(hash, word);
  return hash;
}

Lane::Lane(DeviceState& device) : device_(&device), queue_(device.borrow_queue()) {}

Lane::~Lane() {
  // The queue's next user must not inherit these kernels' errors.
  try {
    queue_.synchronize();
  } catch (const Error& error) {
    warn(text("a DeviceSession ended with an error that nobody had waited for: {}", error.what()));
  }
  device_->return_queue(queue_);
}

std::shared_ptr<const Lane::Entry> Lane::prepare(const Launch& launch) {
  LaunchKey key;
  write_key(launch, key);
  std::unique_lock lock(mutex_);
  if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;

  lock.unlock();  // Preparing may compile.
  const Op op = describe(launch);
  auto entry = std::make_shared<const Entry>(Entry{device_->backend().prepare(op), op.program});
  lock.lock();
  if (kernels_.size() >= max_kernels) {
    queue_.drain();
    kernels_.clear();
  }
  return kernels_.try_emplace(std::move(key), std::move(entry)).first->second;
}

}  // namespace tenon::detail
