// Copies a loop's words out of a piece, and into a later one with that piece's buffers.

#include "compiler/trace/loop_memo.hpp"

#include "compiler/trace/words.hpp"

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
    layouts_.push_back({{{}, view->shape, view->strides, view->offset, view->dtype}, view->device(), first});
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
    const Piece::Entry& entry = entries_[launch - first_launch_];
    const auto header = std::bit_cast<LaunchWord>(structure_[entry.structure_at]);
    Piece::Use at{entry.structure_at + 1, entry.sizes_at + header.rank};
    for (int position = 0; position < header.inputs + header.outputs; ++position) {
      const auto word = std::bit_cast<OperandWord>(structure_[at.structure_at]);
      if (word.buffer >= 0) {
        const std::int64_t offset = sizes_[at.sizes_at] + piece.buffers_[word.buffer].anchor;
        if (slot_of[word.buffer] == unknown) {
          if (operand_of[word.buffer] == unknown) return false;
          slot_of[word.buffer] = static_cast<int>(slots_.size());
          slots_.push_back({operand_of[word.buffer], offset});
        }
        operands_.push_back({at, slot_of[word.buffer], offset});
        slots_[slot_of[word.buffer]].is_written |= position >= header.inputs;
      }
      at = {at.structure_at + 1, at.sizes_at + 1 + 2 * word.rank};
    }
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
  }
  structure_.assign(piece.structure().begin() + first.structure_at, piece.structure().end());
  sizes_.assign(piece.sizes().begin() + first.sizes_at, piece.sizes().end());
  numbers_.assign(piece.numbers().begin() + first.numbers_at, piece.numbers().end());
  if (find_slots(piece, loop)) setting_ = Setting::now();
}

bool LoopMemo::matches(const LibraryLoop& loop) const {
  const auto is_alike = [&](const View* view, const Layout& known) {
    return view->device() == known.device && view->dtype == known.view.dtype && view->offset == known.view.offset &&
           view->shape == known.view.shape && view->strides == known.view.strides &&
           view->storage == loop.operands[known.first_sharer]->storage;
  };
  return setting_ == Setting::now() && std::ranges::equal(loop.key, key_) &&
         std::ranges::equal(loop.operands, layouts_, is_alike);
}

void LoopMemo::rewrite_operands() {
  older_uses_.clear();
  for (Slot& slot : slots_) slot.is_scattered = false;
  for (const auto& [at, slot, offset] : operands_) {
    const auto [buffer, is_new, anchor] = slots_[slot].place;
    auto word = std::bit_cast<OperandWord>(structure_[at.structure_at]);
    word.buffer = buffer;
    structure_[at.structure_at] = std::bit_cast<std::int64_t>(word);
    sizes_[at.sizes_at] = offset - anchor;
    if (is_new) continue;
    older_uses_.push_back(at);
    slots_[slot].is_scattered |= offset != anchor;
  }
  are_words_current_ = true;
}

void LoopMemo::add_words(Piece& piece) const {
  const auto structure_at = static_cast<std::uint32_t>(piece.structure_.size());
  const auto sizes_at = static_cast<std::uint32_t>(piece.sizes_.size());
  const auto numbers_at = static_cast<std::uint32_t>(piece.numbers_.size());
  piece.note_session(*entries_[0].type->step.session);
  for (auto entry = piece.entries_.insert(piece.entries_.end(), entries_.begin(), entries_.end());
       entry != piece.entries_.end(); ++entry) {
    entry->structure_at += structure_at;
    entry->sizes_at += sizes_at;
    entry->numbers_at += numbers_at;
    piece.may_throw_ |= entry->type->may_throw;
  }
  piece.numbers_.insert(piece.numbers_.end(), numbers_.begin(), numbers_.end());
  piece.structure_.append(structure_);
  piece.sizes_.append(sizes_);
  for (auto use = piece.uses_.insert(piece.uses_.end(), older_uses_.begin(), older_uses_.end());
       use != piece.uses_.end(); ++use) {
    *use = {use->structure_at + structure_at, use->sizes_at + sizes_at};
  }
  for (const Slot& slot : slots_) {
    const auto [buffer, is_new, anchor] = slot.place;
    if (!is_new) piece.note_older(piece.buffers_[buffer], slot.is_scattered, slot.is_written);
  }
}

bool LoopMemo::repeat(Piece& piece, LibraryLoop& loop) {
  misses_ = 0;
  loop.results.reserve(results_.size());
  const std::uint32_t stamp = ++piece.last_stamp_;
  for (Slot& slot : slots_) {
    int number = static_cast<int>(piece.buffers_.size());
    if (slot.operand < 0 && !slot.is_result) {
      piece.add_new(*slot.device, *slot.queue, slot.bytes);
    } else if (slot.operand < 0) {
      piece.adopt(Ref<Storage>::make(*slot.device, slot.bytes), *slot.queue);
    } else {
      const View& view = *loop.operands[slot.operand];
      number = piece.buffer_of(*view.storage);
      if (number < 0) number = piece.hold_older(view, slot.first_offset, slot.is_written);
      if (std::exchange(piece.buffers_[number].stamp, stamp) == stamp) return false;
      if (slot.is_written) view.storage->bump_version();
    }
    const std::tuple place(number, piece.buffers_[number].is_new(), piece.buffers_[number].anchor);
    are_words_current_ &= std::exchange(slot.place, place) == place;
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
    loop.results.push_back(layout);
    if (slot < 0) continue;
    const Ref<Storage>& storage = piece.buffers_[std::get<0>(slots_[slot].place)].storage;
    loop.results.back().storage = slots_[slot].operand < 0 ? storage.unshared_copy() : storage;
  }
  return true;
}

LoopMemo& RecentLoops::memo_for(const LibraryLoop& loop) {
  constexpr std::size_t most_memos = 16;
  const auto known = std::ranges::find(memos_, loop.key.size(), [](const auto& entry) { return entry.first; });
  if (known != memos_.end()) {
    memos_.splice(memos_.begin(), memos_, known);
  } else {
    if (memos_.size() == most_memos) memos_.pop_back();
    memos_.emplace_front().first = loop.key.size();
  }
  return latest();
}

}  // namespace tenon::detail
