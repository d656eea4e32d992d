// Copies a loop's words out of a piece, and into a later one with that piece's buffers.

#include "compiler/trace/loop_memo.hpp"

#include "compiler/trace/words.hpp"

#include <algorithm>

namespace tenon::detail {

LoopMemo::Setting LoopMemo::Setting::now(const LibraryLoop& loop) {
  const Session& session = current_session();
  const SessionOptions options = session.options();
  return {loop.key, &session,
          {options.optimizer_on_cpu, options.allow_tf32, options.deterministic, options.activations_on_host,
           modes.recomputing, modes.phase == Phase::Optimizer}};
}

bool LoopMemo::find_slots(const Piece& piece, Start start, const LibraryLoop& loop) {
  constexpr int unknown = -1;
  std::vector<int> operand_of(piece.buffers_.size(), unknown);
  for (int operand = 0; operand < std::ssize(loop.operands); ++operand) {
    const View* view = loop.operands[operand];
    if (view == nullptr) continue;
    const int buffer = piece.buffer_of(*view->storage);
    const bool is_plain = view->numel() > 0 && std::ranges::all_of(view->strides, [](auto step) { return step >= 0; });
    if (buffer < 0 || !is_plain || std::exchange(operand_of[buffer], operand) != unknown) return false;
  }

  std::vector<int> slot_of(piece.buffers_.size(), unknown);
  std::size_t next_made = start.buffer;
  for (std::size_t launch = start.launch; launch < piece.size(); ++launch) {
    for (; next_made < piece.buffers_.size(); ++next_made) {
      const Piece::Buffer& made = piece.buffers_[next_made];
      if (!made.is_new()) continue;
      if (made.made_before > launch) break;
      slot_of[next_made] = static_cast<int>(slots_.size());
      slots_.push_back({.device = &made.storage->device(), .queue = made.queue, .bytes = made.storage->bytes()});
    }
    const Piece::Entry& entry = entries_[launch - start.launch];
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
        operands_.push_back({at, slot_of[word.buffer], offset, position >= header.inputs});
        slots_[slot_of[word.buffer]].is_written |= operands_.back().writes;
      }
      at = {at.structure_at + 1, at.sizes_at + 1 + 2 * word.rank};
    }
  }
  if (loop.result == nullptr) return true;
  result_ = *loop.result;
  result_.storage = {};
  result_slot_ = slot_of[piece.buffer_of(*loop.result->storage)];
  return result_slot_ != unknown;
}

void LoopMemo::record(const Piece& piece, Start start, const LibraryLoop& loop) {
  *this = {};
  if (start.launch >= piece.size()) return;
  const Piece::Entry first = piece[start.launch];
  for (std::size_t launch = start.launch; launch < piece.size(); ++launch) {
    Piece::Entry& entry = entries_.emplace_back(piece[launch]);
    entry.structure_at -= first.structure_at;
    entry.sizes_at -= first.sizes_at;
    entry.numbers_at -= first.numbers_at;
  }
  structure_.assign(piece.structure().begin() + first.structure_at, piece.structure().end());
  sizes_.assign(piece.sizes().begin() + first.sizes_at, piece.sizes().end());
  numbers_.assign(piece.numbers().begin() + first.numbers_at, piece.numbers().end());
  for (const View* view : loop.operands) {
    layouts_.push_back(view != nullptr ? Layout{*view, view->device()} : Layout{});
    layouts_.back().view.storage = {};
  }
  if (find_slots(piece, start, loop)) setting_ = Setting::now(loop);
}

bool LoopMemo::matches(const LibraryLoop& loop) const {
  const auto is_alike = [](const View* view, const Layout& known) {
    if (view == nullptr) return known.device == nullptr;
    return view->device() == known.device && view->dtype == known.view.dtype && view->offset == known.view.offset &&
           view->shape == known.view.shape && view->strides == known.view.strides;
  };
  return setting_ == Setting::now(loop) && std::ranges::equal(loop.operands, layouts_, is_alike);
}

bool LoopMemo::repeat(Piece& piece, const LibraryLoop& loop) const {
  const std::uint32_t stamp = ++piece.last_stamp_;
  SmallVector<int, 64> buffers;
  buffers.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    if (slot.operand < 0) {
      piece.adopt(Ref<Storage>::make(*slot.device, slot.bytes), *slot.queue);
      buffers.push_back(static_cast<int>(piece.buffers_.size()) - 1);
      continue;
    }
    const View& view = *loop.operands[slot.operand];
    const int known = piece.buffer_of(*view.storage);
    buffers.push_back(known >= 0 ? known : piece.hold_older(view, slot.first_offset));
    if (std::exchange(piece.buffers_[buffers.back()].stamp, stamp) == stamp) return false;
    if (slot.is_written) view.storage->bump_version();
  }

  const std::size_t launches_before = piece.size();
  const Piece::Use first{static_cast<std::uint32_t>(piece.structure_.size()), static_cast<std::uint32_t>(piece.sizes_.size())};
  try {
    piece.note_session(current_session());
    for (const Piece::Entry& entry : entries_) {
      piece.entries_.push_back({entry.type, entry.structure_at + first.structure_at, entry.sizes_at + first.sizes_at,
                                static_cast<std::uint32_t>(entry.numbers_at + piece.numbers_.size()), entry.joins_previous});
    }
    piece.numbers_.insert(piece.numbers_.end(), numbers_.begin(), numbers_.end());
    std::int64_t* const structure = piece.structure_.extend(structure_.size());
    std::int64_t* const sizes = piece.sizes_.extend(sizes_.size());
    std::ranges::copy(structure_, structure);
    std::ranges::copy(sizes_, sizes);
    for (const auto& [at, slot, offset, writes] : operands_) {
      auto word = std::bit_cast<OperandWord>(structure[at.structure_at]);
      word.buffer = buffers[slot];
      structure[at.structure_at] = std::bit_cast<std::int64_t>(word);
      Piece::Buffer& buffer = piece.buffers_[word.buffer];
      const Piece::Use use{at.structure_at + first.structure_at, at.sizes_at + first.sizes_at};
      sizes[at.sizes_at] = buffer.is_new() ? offset : piece.note_older(buffer, use, offset, false, writes);
    }
  } catch (...) {
    piece.truncate(launches_before);
    throw;
  }
  if (loop.result != nullptr) {
    *loop.result = result_;
    loop.result->storage = piece.buffers_[buffers[result_slot_]].storage;
  }
  return true;
}

}  // namespace tenon::detail
