#pragma once

// The launches that a step has put off since the host last needed a value.

#include "compiler/trace/launch_types.hpp"
#include "compiler/trace/words.hpp"
#include "core/address_index.hpp"

#include <algorithm>
#include <span>

namespace tenon::detail {

/// A list of words that grows without filling what it adds.
class WordList {
 public:
  /// So many words past the end may be written too. Any `Shape` has room for as many.
  static constexpr std::size_t slack = 4;

  std::int64_t* extend(std::size_t count) {
    if (size_ + count + slack > words_.size()) [[unlikely]]
      grow(size_ + count + slack);
    return &words_[std::exchange(size_, size_ + count)];
  }
  /// GCC 12's `ranges::copy` would move them one at a time.
  void append(std::span<const std::int64_t> words) { std::copy_n(words.data(), words.size(), extend(words.size())); }
  void truncate(std::size_t size) noexcept { size_ = size; }
  std::size_t size() const noexcept { return size_; }
  std::int64_t& operator[](std::size_t at) noexcept { return words_[at]; }
  std::span<const std::int64_t> all() const noexcept { return {words_.data(), size_}; }

 private:
  [[gnu::noinline]] void grow(std::size_t least) { words_.resize(2 * least); }

  std::vector<std::int64_t> words_ = std::vector<std::int64_t>(256);
  std::size_t size_ = 0;
};

/// Launches as flat words, in three parts that a plan depends on in different ways:
/// - the structure decides what can fuse: launch types, dtypes, ranks, buffers by first use, and which outlive it;
/// - the sizes are shapes, strides, and offsets within a buffer;
/// - the numbers are the values of scalars, which are data, as addresses are.
class Piece : Scope {
 public:
  /// Smaller results are not worth a search for memory that is in the cache.
  static constexpr std::size_t least_lent_bytes = 8 << 10;

  /// A new storage, or the part of an older one that some overlapping or adjacent accesses reach. Its size is a
  /// power of two, as is an entry's, since each launch counts them several times.
  struct alignas(64) Buffer {
    Ref<Storage> storage;  ///< A temporary may have none, until `give_temporaries_storage`.
    DeviceState* device = nullptr;
    Queue* queue = nullptr;   ///< Only for a new storage: the one to allocate it for.
    std::size_t bytes = 0;    ///< Only for a new storage.
    std::int64_t anchor = 0;  ///< The element that offsets count from.
    std::uint32_t element_bytes = 0;
    std::uint32_t made_before = 0;  ///< For a new storage: the launch that came next.
    std::uint32_t stamp = 0;        ///< Of the last `LoopMemo` that has used it.
    bool is_written = false;
    bool is_scattered = false;  ///< Not all accesses start at the anchor and go up from it.
    bool is_spaced = false;     ///< An older one was when the piece met it; see `Growth`.
    bool may_extend = false;    ///< A result whose runs begin with a copy of all of an older one.
    bool is_temporary = false;  ///< Known once the piece is closed.

    bool is_new() const noexcept { return queue != nullptr; }
    /// For an older one: whether only the piece holds it, and its memory is the pool's.
    bool can_lend() const noexcept {
      return storage->use_count() == 1 && storage->capacity() >= least_lent_bytes && !storage->is_exposed() &&
             !storage->samples;
    }
  };
  struct alignas(32) Entry {
    const LaunchType* type;
    std::uint32_t structure_at;
    std::uint32_t sizes_at;
    std::uint32_t numbers_at;
    bool joins_previous = false;  ///< In a transaction.
  };
  using Views = std::span<const View* const>;

  /// Until `clear`, it claims each storage that it holds under `claim`.
  void begin(Claims claim) noexcept { claim_ = claim; }
  void adopt(Ref<Storage> storage, Queue& queue);
  /// Lets go of the latest storages that the program has dropped, so that the next ones are made where they lay.
  void drop_recent_temporaries() noexcept;
  void add(const LaunchType& type, const Shape& shape, Views inputs, Views outputs);
  /// For the launch that was added last.
  void attach(std::shared_ptr<const Collective> collective);
  void join_from(std::size_t first) noexcept;
  void truncate(std::size_t launch_count) noexcept;
  /// Ends the trace: sorts accesses into buffers, and notes which storages the program still holds.
  void close();
  /// For a run without a plan.
  void give_temporaries_storage();
  void clear() noexcept;

  std::size_t size() const noexcept { return entries_.size(); }
  const Entry& operator[](std::size_t launch) const noexcept { return entries_[launch]; }
  std::span<const Buffer> buffers() const noexcept { return buffers_; }
  /// Once it is closed: the new buffers that outlive it.
  std::span<const int> results() const noexcept { return results_; }
  /// -1 if it does not hold the storage.
  int buffer_of(const Storage& storage) const {
    if ((storage.claims.load() & claim_) == 0) return -1;
    const std::size_t own = storage.place_in_piece.load(std::memory_order_relaxed);
    return own < buffers_.size() && buffers_[own].storage.get() == &storage ? static_cast<int>(own) : search(storage);
  }
  std::span<const std::int64_t> structure() const noexcept { return structure_.all(); }
  std::span<const std::int64_t> sizes() const noexcept { return sizes_.all(); }
  std::span<const Word> numbers() const noexcept { return numbers_; }
  const auto& collectives() const noexcept { return collectives_; }
  const SmallVector<Session*, 2>& sessions() const noexcept { return sessions_; }
  bool is_deterministic() const noexcept;
  bool may_throw() const noexcept { return may_throw_; }
  /// Once it is closed: whether any buffer `can_lend`.
  bool has_lenders() const noexcept { return has_lenders_; }
  /// Those that a `LoopMemo` has added.
  std::size_t repeated_launches() const noexcept { return repeated_launches_; }
  /// Of the older storages that it holds.
  std::size_t held_bytes() const noexcept { return held_bytes_; }
  /// Of those that results extend, and that `Growth` so need not copy.
  std::size_t extended_bytes() const noexcept { return extended_bytes_; }
  /// Of those that nothing else holds.
  std::size_t abandoned_bytes() const noexcept;

  /// Fills `step` with a launch as it was made, but with buffers and their offsets in place of storages.
  void read(std::size_t launch, Step& step) const;
  /// Only its kind, its shape and its operands, with `words` in place of the sizes.
  void read_operands(std::size_t launch, std::span<const std::int64_t> words, Step& step) const;
  void for_each_buffer(std::size_t launch, const std::function<void(int buffer)>& visit) const;
  /// The launch that a word of `part` belongs to; `size()` for the words about buffers, which come last.
  std::size_t launch_at(std::uint32_t Entry::* part, std::size_t word) const;
  /// Where the sizes of a launch end.
  std::size_t sizes_end(std::size_t launch) const noexcept {
    return launch + 1 < size() ? entries_[launch + 1].sizes_at : sizes_.size() - buffers_.size();
  }
  /// Each scalar takes the number that `number_sources` names for it.
  Graph graph(std::span<const int> number_sources) const;

 private:
  friend class Growth;
  friend class LoopMemo;

  /// An operand of a launch, and where its words lie.
  struct Use {
    OperandWord word;
    std::uint32_t structure_at;
    std::uint32_t sizes_at;
    bool writes;
  };

  static constexpr std::uint32_t no_buffer = UINT32_MAX;

  Claims claim_on(const Buffer& buffer) const noexcept {
    return buffer.is_written ? claim_ | claimed_for_writing : claim_;
  }
  /// Those that have a buffer.
  template <class Visit>
  void for_each_use(std::size_t launch, const Visit& visit) const {
    const Entry& entry = entries_[launch];
    const std::int64_t* const words = structure().data();
    const auto header = std::bit_cast<LaunchWord>(words[entry.structure_at]);
    std::uint32_t sizes_at = entry.sizes_at + header.rank;
    for (std::uint32_t position = 0; position < std::uint32_t{header.inputs} + header.outputs; ++position) {
      const std::uint32_t structure_at = entry.structure_at + 1 + position;
      const auto word = std::bit_cast<OperandWord>(words[structure_at]);
      if (word.buffer >= 0) visit(Use{word, structure_at, sizes_at, position >= header.inputs});
      sizes_at += 1 + 2 * word.rank;
    }
  }
  void note_session(Session& session) {
    if (std::find(sessions_.begin(), sessions_.end(), &session) == sessions_.end()) sessions_.push_back(&session);
  }
  /// For a storage that another thread's piece has numbered since.
  int search(const Storage& storage) const;
  Buffer& add_new(DeviceState& device, Queue& queue, std::size_t bytes) {
    Buffer& buffer = buffers_.emplace_back();
    buffer.device = &device;
    buffer.queue = &queue;
    buffer.bytes = bytes;
    buffer.made_before = static_cast<std::uint32_t>(size());
    buffer.is_written = true;
    return buffer;
  }
  Buffer& hold_older(const View& view, std::int64_t anchor, bool writes) {
    Storage& storage = *view.storage;
    const auto number = static_cast<std::uint32_t>(buffers_.size());
    Buffer& buffer = buffers_.emplace_back();
    buffer.device = &storage.device();
    buffer.anchor = anchor;
    buffer.element_bytes = static_cast<std::uint32_t>(element_size(view.dtype));
    buffer.is_written = writes;
    if (storage.is_spaced()) buffer.is_spaced = holds_spaced_ = true;
    held_bytes_ += storage.bytes();
    storage.place_in_piece.store(number, std::memory_order_relaxed);
    storage.claims.add(claim_on(buffer));
    buffer.storage = view.storage;
    return buffer;
  }
  void note_older(Buffer& buffer, bool is_scattered, bool writes) noexcept {
    if (is_scattered) buffer.is_scattered = has_scattered_ = true;
    if (writes && !std::exchange(buffer.is_written, true)) buffer.storage->claims.add(claim_on(buffer));
  }
  void write_operand(const View& view, bool writes, std::int64_t*& structure, std::int64_t*& sizes);
  void split_scattered_buffers();

  Claims claim_ = 0;
  std::vector<Entry> entries_;
  WordList structure_;
  WordList sizes_;
  std::vector<Word> numbers_;
  std::vector<std::pair<std::size_t, std::shared_ptr<const Collective>>> collectives_;
  std::vector<Buffer> buffers_;
  std::array<std::uint32_t, 4> recent_{no_buffer, no_buffer, no_buffer, no_buffer};  ///< New ones, with a storage.
  std::size_t next_recent_ = 0;
  mutable std::optional<AddressIndex> index_;  ///< From the first `search` on.
  mutable std::size_t indexed_ = 0;
  std::vector<int> results_;
  std::vector<std::size_t> copies_;  ///< The launches that move elements unchanged.
  SmallVector<Session*, 2> sessions_;
  std::size_t repeated_launches_ = 0;
  std::size_t held_bytes_ = 0;
  std::size_t extended_bytes_ = 0;
  std::uint32_t last_stamp_ = 0;
  bool has_scattered_ = false;
  bool holds_spaced_ = false;
  bool may_throw_ = false;
  bool has_lenders_ = false;
};

}  // namespace tenon::detail
