// The `Device` handle, and the pool and queues behind it.

#include "backends/claims.hpp"
#include "backends/device_state.hpp"
#include "core/fail.hpp"

#include <tenon/backend/cpu_device.hpp>

#include <algorithm>
#include <ostream>

namespace tenon {
namespace detail {

DeviceState::DeviceState(std::shared_ptr<BackendDevice> backend, bool is_host)
    : backend_(std::move(backend)),
      id_(backend_->info().id),
      is_host_(is_host),
      pool_(*backend_, [this] { drain(); }, is_host) {
  queues_[0] = std::make_unique<Queue>(*backend_, 0);
  backend_->pool_scratch_ = [this](std::size_t bytes) { return pool_.allocate_scratch(bytes); };
}

DeviceState::~DeviceState() {
  backend_->pool_scratch_ = nullptr;
  try {
    drain();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing, so its memory can go.
  }
}

Queue& DeviceState::borrow_queue() {
  if (!is_asynchronous()) return queue(0);
  const std::scoped_lock lock(mutex_);
  const auto load = [&](std::size_t at) { return std::pair(is_redirected_[at], borrowers_[at]); };
  std::size_t number = 0;
  for (std::size_t other = 1; other < max_queues; ++other) number = load(other) < load(number) ? other : number;
  if (is_redirected_[number]) fail<DeviceError>("{}: all {} streams are the host program's", id_, max_queues);
  if (number == queue_count_) {
    queues_[number] = std::make_unique<Queue>(*backend_, number);
    ++queue_count_;
  }
  ++borrowers_[number];
  return queue(number);
}

void DeviceState::return_queue(const Queue& queue) noexcept {
  if (!is_asynchronous()) return;
  const std::scoped_lock lock(mutex_);
  --borrowers_[queue.number()];
}

void DeviceState::redirect_queue(Queue& queue, std::optional<void*> native) {
  if (!native && !is_asynchronous()) return;
  const std::scoped_lock lock(mutex_);
  bool& is_redirected = is_redirected_[queue.number()];
  if (!native && !is_redirected) return;
  if (borrowers_[queue.number()] > 1) {
    fail<DeviceError>("set_stream: {} has had more than {} sessions at once, so this one shares its stream; end some",
                      id_, max_queues);
  }
  if (!queue.redirect(native)) fail<DeviceError>("set_stream: {} cannot run on a stream of the host program", id_);
  is_redirected = native.has_value();
}

void DeviceState::synchronize() {
  for (std::size_t number = 0; number < queue_count_; ++number) queue(number).synchronize();
}

void DeviceState::drain() {
  for (std::size_t number = 0; number < queue_count_; ++number) queue(number).drain();
}

DeviceState& host_device() {
  // Never destroyed, so that static tensors and late threads can still release memory.
  static auto* const host = new DeviceState(std::make_shared<CpuDevice>(), true);
  return *host;
}

}  // namespace detail

Device::Device(std::shared_ptr<BackendDevice> backend) {
  if (!backend) detail::fail<ValueError>("Device: the backend is null");
  state_ = detail::Ref<detail::DeviceState>::make(std::move(backend), false);
}

Device Device::cpu() { return Device(detail::Ref(&detail::host_device())); }
detail::DeviceState& Device::state() const noexcept { return *state_; }
const std::string& Device::id() const noexcept { return state_->id(); }
bool Device::is_cpu() const noexcept { return state_->is_host(); }
DeviceInfo Device::info() const { return backend().info(); }
BackendDevice& Device::backend() const noexcept { return state_->backend(); }

void Device::synchronize() const {
  detail::Claimant::settle_own("synchronize");
  state_->synchronize();
}

PoolStats Device::pool_stats() const { return state_->pool().stats(); }
void Device::reset_peak_stats() const { state_->pool().reset_peak(); }
void Device::empty_cache() const { state_->pool().empty_cache(); }
void Device::set_memory_limit(std::optional<std::size_t> bytes) const { state_->pool().set_limit(bytes); }
std::optional<std::size_t> Device::memory_limit() const { return state_->pool().limit(); }

std::ostream& operator<<(std::ostream& out, const Device& device) { return out << device.id(); }

std::ostream& operator<<(std::ostream& out, const DeviceInfo& info) {
  out << detail::text("{}: {}, {} free of {}", info.id, info.name, detail::byte_text(info.free_memory),
                      detail::byte_text(info.total_memory));
  if (info.warp_size == 0) return out << detail::text(", {} cores", info.multiprocessors);
  return out << detail::text(", compute capability {}.{}, {} multiprocessors, warp size {}",
                             info.compute_capability_major, info.compute_capability_minor, info.multiprocessors,
                             info.warp_size);
}

std::ostream& operator<<(std::ostream& out, const PoolStats& stats) {
  using detail::byte_text;
  return out << detail::text(
             "{} allocated in {} blocks (peak {}), {} cached in {}, {} reserved in {}; {} hits, {} misses",
             byte_text(stats.allocated_bytes), stats.allocated_blocks, byte_text(stats.peak_allocated_bytes),
             byte_text(stats.cached_bytes), stats.cached_blocks, byte_text(stats.reserved_bytes), stats.reserved_blocks,
             stats.hits, stats.misses);
}

}  // namespace tenon
