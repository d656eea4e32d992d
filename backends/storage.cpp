// Takes memory from the pool, and makes each stream wait for a storage's other users.

#include "backends/storage.hpp"

#include "core/fail.hpp"
#include "core/fork.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

#include <algorithm>
#include <bit>

namespace tenon::detail {
namespace {

constinit std::atomic<std::uint64_t> present_generation = 0;

/// Threads that only read a storage may close its gaps at the same time.
std::mutex& spacing_mutex() {
  static std::mutex& mutex = new_fork_safe_mutex();
  return mutex;
}

/// AddressSanitizer sees only the pool's large allocations, unless it is told which bytes of a block are in use.
void mark_used([[maybe_unused]] const Pool::Block& block, [[maybe_unused]] std::size_t bytes) {
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(block.address, block.size);
  ASAN_UNPOISON_MEMORY_REGION(block.address, bytes);
#endif
}

}  // namespace

Storage::Storage(DeviceState& device, std::size_t bytes) noexcept
    : device_(device), bytes_(bytes), generation_(present_generation.load(std::memory_order_relaxed)) {
  if (!device.is_permanent()) device.retain();
}

Storage::~Storage() {
  if (block_ != nullptr) deallocate();
  if (!device_.is_permanent()) device_.release();
}

void Storage::deallocate() noexcept {
  if (std::exchange(has_been_spaced_, false)) spacing_ = {};
  if (block_ == nullptr || device_.is_inherited()) return;
  try {
    Queue& home = device_.queue(block_->stream);  // The block's next user writes to it there.
    if (ordered_.load(std::memory_order_acquire) != bit(home)) take_over(home);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing more.
  }
  if (!lender_) {
    if (device_.is_host()) mark_used(*block_, 0);
    device_.pool().release(block_);
  }
  lender_ = {};
  block_ = nullptr;
  data_.store(nullptr, std::memory_order_relaxed);
}

void Storage::allocate_from(Ref<Storage> lender) {
  const std::size_t lent_bytes = lender->bytes_;  // They may still be read.
  lender_ = lender->lender_ ? lender->lender_ : std::move(lender);
  block_ = lender_->block_;
  if (device_.is_host()) mark_used(*block_, std::max(bytes_, lent_bytes));
  writer_.store(block_->stream, std::memory_order_relaxed);
  ordered_.store(bit(device_.queue(block_->stream)), std::memory_order_release);
  data_.store(block_->address, std::memory_order_release);
}

void Storage::allocate(const Queue& queue) {
  block_ = device_.pool().allocate(bytes_, queue.number());
  data_.store(block_->address, std::memory_order_release);
  if (device_.is_host()) mark_used(*block_, bytes_);
  writer_.store(queue.number(), std::memory_order_relaxed);
  ordered_.store(bit(queue), std::memory_order_release);
}

void Storage::keep_spaced(Spacing spacing) noexcept {
  spacing_ = std::move(spacing);
  has_been_spaced_ = true;
}

Storage::Spacing Storage::spacing() const {
  const std::scoped_lock lock(spacing_mutex());
  return spacing_;
}

std::byte* Storage::close_gaps() const {
  if (!has_been_spaced_) fail_without_memory();
  const auto [memory, runs, pitch] = spacing();
  if (!memory) return address();
  Queue& queue = device_.queue(memory->writer_);
  Ref<Storage> own = make_storage(device_, bytes_, queue);
  const std::size_t run_bytes = bytes_ / runs;
  for (std::int64_t run = 0; run < runs; ++run)
    queue.copy(own->address() + run * run_bytes, memory->address() + run * pitch, run_bytes);

  const std::scoped_lock lock(spacing_mutex());
  if (spacing_.memory) {
    auto& self = const_cast<Storage&>(*this);  // Its values stay.
    // A program that has needed the address will again, and each run takes a call.
    self.extensions.store(static_cast<int>(-32 - std::min<std::int64_t>(runs, 1 << 20)), std::memory_order_relaxed);
    self.allocate_from(std::move(own));
    self.spacing_ = {};
  }
  return address();
}

std::uint64_t Storage::begin_generation() noexcept { return ++present_generation; }

std::uint64_t Storage::take_serial() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  std::uint64_t none = 0;
  serial_.compare_exchange_strong(none, ++last);
  return serial_;
}

void Storage::join_readers(Queue& queue) {
  if (writer_ != queue.number()) queue.follow(device_.queue(writer_));
  ordered_ |= bit(queue);
}

void Storage::take_over(Queue& queue) {
  for (std::uint64_t others = ordered_ & ~bit(queue); others != 0; others &= others - 1) {
    queue.follow(device_.queue(std::countr_zero(others)));
  }
  writer_ = queue.number();
  ordered_ = bit(queue);
}

void Storage::fail_without_memory() {
  fail<CompileError>(
      "this tensor has no values: a compiled step made it and failed before computing them, or it belongs inside a "
      "vmap");
}

Ref<Storage> make_storage(DeviceState& device, std::size_t bytes, const Queue& queue) {
  auto storage = Ref<Storage>::make(device, bytes);
  storage->allocate(queue);
  return storage;
}

}  // namespace tenon::detail
