// Copies a loop's words out of a piece, and into a later one with that piece's buffers.

#include "compiler/trace/loop_memo.hpp"

#include <algorithm>

namespace tenon::detail {

LoopMemo::Setting LoopMemo::Setting::now() {
  const Session& session = current_session();
  return {&session, session.options(), modes.phase, modes.recomputing};
}

bool LoopMemo::begin_recording(const Piece& piece, const LibraryLoop& loop) {
  constexpr std::uint64_t patience = 4;
  constexpr std::uint64_t retry_every = 32;
  const std::uint64_t misses = ++misses_;
  if (misses > patience && misses % retry_every != 0) return false;
  *this = {};
  misses_ = misses;
  first_launch_ = piece.size();
  first_buffer_ = piece.buffers().size();
  key_.assign(loop.key.begin(), loop.key.end());
  for (const View* view : loop.operands) {
    if (view->numel() == 0 || std::ranges::any_of(view->strides, [](auto step) { return step < 0; })) return false;
    const int first = operand_by_serial_.try_emplace(view->storage->serial(), layouts_.size()).first->second;
    layouts_.push_back(
        {view->device(), view->offset, static_cast<std::uint32_t>(view->shape.size()), view->dtype, first});
    for (std::size_t axis = 0; axis < view->shape.size(); ++axis)
      axes_.insert(axes_.end(), {view->shape[axis], view->strides[axis]});
  }
  return true;
}

bool LoopMemo::find_slots(const Piece& piece, const LibraryLoop& loop) {
  constexpr int unknown = -1;
  std::vector<int> operand_of(piece.buffers_.size(), unknown);
  for (std::size_t buffer = 0; buffer < piece.buffers_.size(); ++buffer) {
    if (!piece.buffers_[buffer].storage) continue;
    const auto found = operand_by_serial_.find(piece.buffers_[buffer].storage->serial());
    if (found != operand_by_serial_.end()) operand_of[buffer] = found->second;
  }

  std::vector<int> slot_of(piece.buffers_.size(), unknown);
  std::size_t next_made = first_buffer_;
  for (std::size_t launch = first_launch_; launch < piece.size(); ++launch) {
    for (; next_made < piece.buffers_.size(); ++next_made) {
      const Piece::Buffer& made = piece.buffers_[next_made];
      if (!made.is_new()) continue;
      if (made.made_before > launch) break;
      slot_of[next_made] = static_cast<int>(slots_.size());
      slots_.push_back({.device = made.device, .queue = made.queue, .bytes = made.bytes});
    }
    bool has_only_operands = true;
    piece.for_each_use(launch, [&](const Piece::Use& use) {
      const int buffer = use.word.buffer;
      const std::int64_t offset = piece.sizes()[use.sizes_at] + piece.buffers_[buffer].anchor;
      if (slot_of[buffer] == unknown) {
        has_only_operands &= operand_of[buffer] != unknown;
        slot_of[buffer] = static_cast<int>(slots_.size());
        slots_.push_back({operand_of[buffer], offset});
      }
      const Piece::Entry& first = piece[first_launch_];
      operands_.push_back(
          {use.structure_at - first.structure_at, use.sizes_at - first.sizes_at, slot_of[buffer], offset});
      slots_[slot_of[buffer]].is_written |= use.writes;
    });
    if (!has_only_operands) return false;
  }
  for (const View& result : loop.results) {
    const int buffer = result.storage ? piece.buffer_of(*result.storage) : -1;
    if (result.storage && (buffer < 0 || slot_of[buffer] == unknown)) return false;
    if (buffer >= 0) slots_[slot_of[buffer]].is_result = true;
    results_.push_back(
        {buffer < 0 ? -1 : slot_of[buffer], {{}, result.shape, result.strides, result.offset, result.dtype}});
  }
  return true;
}

void LoopMemo::end_recording(const Piece& piece, const LibraryLoop& loop) {
  if (first_launch_ >= piece.size()) return;
  const Piece::Entry first = piece[first_launch_];
  for (std::size_t launch = first_launch_; launch < piece.size(); ++launch) {
    Piece::Entry& entry = entries_.emplace_back(piece[launch]);
    entry.structure_at -= first.structure_at;
    entry.sizes_at -= first.sizes_at;
    entry.numbers_at -= first.numbers_at;
    may_throw_ |= entry.type->may_throw;
  }
  structure_.assign(piece.structure().begin() + first.structure_at, piece.structure().end());
  sizes_.assign(piece.sizes().begin() + first.sizes_at, piece.sizes().end());
  numbers_.assign(piece.numbers().begin() + first.numbers_at, piece.numbers().end());
  if (find_slots(piece, loop)) setting_ = Setting::now();
  operand_by_serial_ = {};
}

bool LoopMemo::matches(const LibraryLoop& loop) const {
  if (setting_ != Setting::now() || loop.operands.size() != layouts_.size() || !std::ranges::equal(loop.key, key_))
    return false;
  const View* const* operand = loop.operands.data();
  const std::int64_t* axes = axes_.data();
  for (const Layout& known : layouts_) {
    const View& view = **operand++;
    if (view.shape.size() != known.rank || &view.storage->device() != known.device || view.dtype != known.dtype ||
        view.offset != known.offset || view.storage != loop.operands[known.first_sharer]->storage)
      return false;
    for (std::size_t axis = 0; axis < known.rank; ++axis, axes += 2) {
      if (view.shape[axis] != axes[0] || view.strides[axis] != axes[1]) return false;
    }
  }
  return true;
}

void LoopMemo::rewrite_operands() {
  scattered_.clear();
  for (const auto& [structure_at, sizes_at, slot, offset] : operands_) {
    const auto [buffer, is_new, anchor] = slots_[slot].place;
    auto word = std::bit_cast<OperandWord>(structure_[structure_at]);
    word.buffer = buffer;
    structure_[structure_at] = word.packed();
    sizes_[sizes_at] = offset - anchor;
    if (!is_new && offset != anchor) scattered_.push_back(buffer);
  }
  are_words_current_ = true;
}

void LoopMemo::add_words(Piece& piece) const {
  const auto structure_at = static_cast<std::uint32_t>(piece.structure_.size());
  const auto sizes_at = static_cast<std::uint32_t>(piece.sizes_.size());
  const auto numbers_at = static_cast<std::uint32_t>(piece.numbers_.size());
  piece.note_session(*entries_[0].type->step.session);
  const auto first = piece.entries_.insert(piece.entries_.end(), entries_.begin(), entries_.end());
  for (Piece::Entry& entry : std::span(first, piece.entries_.end())) {
    entry.structure_at += structure_at;
    entry.sizes_at += sizes_at;
    entry.numbers_at += numbers_at;
  }
  piece.may_throw_ |= may_throw_;
  piece.repeated_launches_ += entries_.size();
  piece.numbers_.insert(piece.numbers_.end(), numbers_.begin(), numbers_.end());
  piece.structure_.append(structure_);
  piece.sizes_.append(sizes_);
  for (const int buffer : scattered_) piece.note_older(piece.buffers_[buffer], true, false);
}

[[gnu::always_inline]] inline bool LoopMemo::take_place(Piece& piece, const LibraryLoop& loop, Slot& slot) {
  Place place{static_cast<int>(piece.buffers_.size()), true};
  if (slot.operand >= 0) {
    const View& view = *loop.operands[slot.operand];
    const int known = piece.buffer_of(*view.storage);
    Piece::Buffer& buffer =
        known < 0 ? piece.hold_older(view, slot.first_offset, slot.is_written) : piece.buffers_[known];
    if (std::exchange(buffer.stamp, piece.last_stamp_) == piece.last_stamp_) return false;
    if (slot.is_written) {
      view.storage->bump_version();
      piece.note_older(buffer, false, true);
    }
    place = {known < 0 ? place.buffer : known, buffer.is_new(), buffer.anchor};
  } else if (slot.is_result) {
    piece.adopt(Ref<Storage>::make(*slot.device, slot.bytes), *slot.queue);
  } else {
    piece.add_new(*slot.device, *slot.queue, slot.bytes);
  }
  if (slot.place != place) [[unlikely]] {
    slot.place = place;
    are_words_current_ = false;
  }
  return true;
}

bool LoopMemo::repeat(Piece& piece, LibraryLoop& loop) {
  misses_ = 0;
  loop.results.reserve(results_.size());
  ++piece.last_stamp_;
  for (Slot& slot : slots_) {
    if (!take_place(piece, loop, slot)) return false;
  }
  if (!are_words_current_) rewrite_operands();

  const std::size_t launches_before = piece.size();
  try {
    add_words(piece);
  } catch (...) {
    piece.truncate(launches_before);
    throw;
  }
  for (const auto& [slot, layout] : results_) {
    View& result = loop.results.emplace_back(layout);
    if (slot < 0) continue;
    const Ref<Storage>& storage = piece.buffers_[slots_[slot].place.buffer].storage;
    result.storage = slots_[slot].operand < 0 ? storage.unshared_copy() : storage;
  }
  return true;
}

std::size_t LoopMemo::bytes() const noexcept {
  const auto total = [](const auto&... lists) { return ((lists.capacity() * sizeof lists[0]) + ...); };
  return total(key_, layouts_, axes_, slots_, operands_, entries_, structure_, sizes_, numbers_, results_);
}

}  // namespace tenon::detail
