// The storages whose addresses the host program knows. Overlap checks, version counters, stream order and compiled
// plans all go by storage. So the same bytes get the same storage where they can, and are only read where they cannot.

#include "backends/storage.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"

#include <bit>
#include <map>

namespace tenon::detail {
namespace {

/// Sorted by magnitude first, so that a search knows how far before an address a range that covers it may start.
struct ByteRange {
  ByteRange(const DeviceState& owner, const std::byte* address, std::size_t bytes)
      : device(std::bit_cast<std::uintptr_t>(&owner)),
        magnitude(std::bit_width(bytes)),
        begin(std::bit_cast<std::uintptr_t>(address)),
        end(begin + bytes) {}

  auto operator<=>(const ByteRange&) const = default;

  std::uintptr_t device;
  std::uint64_t magnitude;
  std::uintptr_t begin;
  std::uintptr_t end;
};

struct KnownStorage {
  Storage* storage = nullptr;
  DType dtype = float32;
  std::size_t home = 0;  ///< The queue in whose order the host program lent it.
  std::function<void()> deleter{};
};

struct KnownStorages {
  /// Calls `visit` with each range that overlaps `range`, and its storage, until that returns true.
  template <class Visitor>
  bool any_overlap(const ByteRange& range, const Visitor& visit) {
    ByteRange from = range;
    from.magnitude = from.begin = from.end = 0;
    for (auto entry = table.lower_bound(from); entry != table.end() && entry->first.device == range.device;) {
      from.magnitude = entry->first.magnitude;
      from.begin = range.begin - std::min(range.begin, std::uintptr_t{1} << from.magnitude);
      ByteRange to = from;
      to.begin = range.end;
      for (entry = table.lower_bound(from); entry != table.end() && entry->first < to; ++entry) {
        auto& [other, known] = *entry;
        if (other.end > range.begin && known.storage->use_count() > 0 && visit(other, known)) return true;
      }
      ++from.magnitude;
      from.begin = 0;
      entry = table.lower_bound(from);
    }
    return false;
  }

  std::mutex& mutex = new_fork_safe_mutex();
  std::multimap<ByteRange, KnownStorage> table;
};

KnownStorages& known_storages() {
  static auto* const known = new KnownStorages;  // Never destroyed, for static tensors.
  return *known;
}

/// Whether a storage that holds all of the external bytes can stand for them.
bool can_serve(const KnownStorage& known, const Storage::ExternalMemory& external) {
  if (known.dtype != external.dtype || (known.storage->is_read_only() && !external.is_read_only)) return false;
  // Keeping a second deleter could form a cycle. It can be called at once if the storage keeps the memory alive anyway.
  return !external.deleter || (external.is_counted && (known.deleter || !known.storage->is_borrowed()));
}

}  // namespace

Ref<Storage> Storage::borrow(DeviceState& device, Queue& queue, ExternalMemory& external) {
  auto storage = Ref<Storage>::make(device, external.bytes);
  const ByteRange range(device, external.address, external.bytes);
  KnownStorages& all = known_storages();
  const std::scoped_lock lock(all.mutex);
  Storage* holder = nullptr;
  const auto holds_it = [&](const ByteRange& other, const KnownStorage& known) {
    holder = known.storage;
    return other.begin <= range.begin && range.end <= other.end && can_serve(known, external) && holder->try_retain();
  };
  if (all.any_overlap(range, holds_it)) {
    storage = Ref(holder);
    holder->release();  // The count that `try_retain` added.
    return storage;
  }

  all.any_overlap(range, [&](const ByteRange& /*other*/, const KnownStorage& known) {
    known.storage->before_read(queue);
    known.storage->may_overlap_ = storage->may_overlap_ = true;
    return false;
  });
  const auto entry = all.table.emplace(range, KnownStorage{storage.get(), external.dtype, queue.number()});
  entry->second.deleter.swap(external.deleter);
  storage->data_ = external.address;
  storage->is_exposed_ = storage->host_writes.are_possible = true;
  storage->is_read_only_ = external.is_read_only;
  storage->writer_ = queue.number();
  storage->ordered_ = bit(queue);
  return storage;
}

void Storage::expose(DType dtype) {
  if (bytes_ == 0 || is_exposed_.load(std::memory_order_acquire)) return;
  KnownStorages& all = known_storages();
  const std::scoped_lock lock(all.mutex);
  if (is_exposed_) return;
  all.table.emplace(ByteRange(device_, data(), bytes_), KnownStorage{this, dtype});
  is_exposed_ = true;
}

void Storage::check_writable() {
  if (is_read_only_) fail<ValueError>("cannot write to a tensor over read-only memory; clone() it first");
  KnownStorages& all = known_storages();
  const std::scoped_lock lock(all.mutex);
  const auto is_another = [&](const ByteRange& /*other*/, const KnownStorage& known) { return known.storage != this; };
  if (all.any_overlap({device_, address(), bytes_}, is_another)) {
    fail<ValueError>(
        "cannot write to a tensor whose memory overlaps another that from_blob or from_dlpack made; wrap the whole "
        "buffer once and take views of it, or drop the other tensor and any graph or plan that holds it");
  }
  may_overlap_ = false;
}

void Storage::destroy() const noexcept {
  if (!is_exposed_.load(std::memory_order_acquire)) return delete this;
  KnownStorages& all = known_storages();
  std::unique_lock lock(all.mutex);
  if (!is_last_handle()) return;
  const ByteRange range(device_, address(), bytes_);
  auto entry = all.table.lower_bound(range);
  while (entry->second.storage != this) ++entry;
  const KnownStorage own = std::move(entry->second);
  all.table.erase(entry);
  if (may_overlap_) {
    all.any_overlap(range, [&](const ByteRange& /*other*/, const KnownStorage& known) {
      known.storage->ordered_ |= ordered_;  // Its next write must wait for this one's readers.
      return false;
    });
  }
  lock.unlock();

  if (device_.is_inherited()) return delete this;
  try {
    // The host program's next use comes in the order of the queue that it lent on, or at once after its deleter.
    if (is_borrowed()) own.storage->before_write(device_.queue(own.home));
    if (own.deleter) device_.queue(own.home).drain();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing more.
  }
  if (own.deleter) own.deleter();
  delete this;
}

}  // namespace tenon::detail
