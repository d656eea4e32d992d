// Finds the copies that extend a tensor, and rewrites a piece's strides to step over gaps.

#include "compiler/trace/growth.hpp"

#include "compiler/trace/piece.hpp"
#include "compiler/trace/words.hpp"

#include <numeric>

namespace tenon::detail {
namespace {

/// Shorter runs are copied sooner than they are found.
constexpr std::int64_t least_run_bytes = 512;

/// An operand's words among the sizes.
struct OperandSizes {
  OperandSizes(std::int64_t* first, std::size_t rank)
      : offset(*first), shape(first + 1, rank), strides(first + 1 + rank, rank) {}

  /// Whether each axis either stays within a run, from `start` on, or steps by whole runs.
  bool keeps_to_runs(std::int64_t run, std::int64_t start) const {
    std::int64_t last = offset < run ? offset : offset % run;
    if (last < start) return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0 || strides[axis] < 0) return false;
      if (strides[axis] < run || strides[axis] % run != 0) last += (shape[axis] - 1) * strides[axis];
    }
    return last < run;
  }
  void step_over_gaps(std::int64_t run, std::int64_t gap) const {
    if (offset >= run) offset += offset / run * gap;
    for (std::int64_t& stride : strides) stride += stride >= run ? stride / run * gap : 0;
  }

  std::int64_t& offset;
  std::span<std::int64_t> shape;
  std::span<std::int64_t> strides;
};

/// In how many runs, equally far apart, `to` takes all of the contiguous `from`. 0 unless they begin the equal parts of
/// its `total` elements.
std::int64_t count_runs(const OperandSizes& from, const OperandSizes& to, std::int64_t total) {
  if (from.offset != 0 || to.offset != 0 || !std::ranges::equal(from.shape, to.shape)) return 0;
  std::int64_t count = 1;
  std::int64_t runs = 1;
  std::int64_t period = 0;
  for (std::size_t axis = from.shape.size(); axis-- > 0; count *= from.shape[axis]) {
    if (from.shape[axis] == 1) continue;
    if (from.strides[axis] != count) return 0;
    if (period == 0 && to.strides[axis] == count) continue;
    if (period == 0) period = to.strides[axis];
    if (period <= 0 || to.strides[axis] != runs * period) return 0;
    runs *= from.shape[axis];
  }
  return count < total && (period == 0 || runs * period == total) ? runs : 0;
}

bool takes_any_strides(const Step& step) {
  return !step.is_transfer && (step.is_program() || step.kind == OpKind::Gather || step.kind == OpKind::Matmul ||
                               step.kind == OpKind::Attention);
}

}  // namespace

void Growth::add(Spaced spaced) {
  spaced_.push_back(std::move(spaced));
  spaced_of_[spaced_.back().buffer] = static_cast<int>(spaced_.size()) - 1;
}

void Growth::note_copy(Piece& piece, std::size_t launch) {
  const auto words = piece.structure().subspan(piece[launch].structure_at);
  const auto input = std::bit_cast<OperandWord>(words[1]);
  const auto output = std::bit_cast<OperandWord>(words[2]);
  if (spaced_of_[output.buffer] >= 0) return;
  const Piece::Buffer& source = piece.buffers_[input.buffer];
  Piece::Buffer& result = piece.buffers_[output.buffer];
  if (source.is_new() || source.anchor != 0 || !result.is_new() || !result.storage) return;
  if (result.storage->use_count() == 1 || result.storage->samples) return;

  std::int64_t* const sizes = &piece.sizes_[piece[launch].sizes_at + std::bit_cast<LaunchWord>(words[0]).rank];
  const OperandSizes from(sizes, input.rank);
  const OperandSizes to(sizes + 1 + 2 * std::size_t{input.rank}, output.rank);
  const auto size = static_cast<std::int64_t>(element_size(input.dtype));
  const auto bytes = static_cast<std::int64_t>(source.storage->bytes());
  const bool is_whole = std::accumulate(from.shape.begin(), from.shape.end(), size, std::multiplies()) == bytes;
  const std::int64_t runs = is_whole ? count_runs(from, to, static_cast<std::int64_t>(result.bytes) / size) : 0;
  result.may_extend |= runs > 0;
  if (runs == 0 || bytes < runs * least_run_bytes) return;

  // One `cat` is no sign of growth. Of several that start from one tensor, only the first may have its gaps.
  const int extensions = source.storage->extensions.exchange(0, std::memory_order_relaxed);
  result.storage->extensions.store(std::min(extensions + 1, 1), std::memory_order_relaxed);
  if (extensions < 1) return;
  add({output.buffer,
       {.runs = runs},
       static_cast<std::int64_t>(result.bytes) / runs,
       input.buffer,
       launch,
       bytes / runs});
}

void Growth::find_uses(Piece& piece) {
  uses_.clear();
  for (std::size_t launch = 0; launch < piece.size(); ++launch) {
    piece.for_each_use(launch, [&](const Piece::Use& use) {
      const auto& [word, structure_at, at, writes] = use;
      if (spaced_of_[word.buffer] < 0) return;
      Spaced& spaced = spaced_[spaced_of_[word.buffer]];
      const auto size = static_cast<std::int64_t>(element_size(word.dtype));
      // The elements that were there may still be another tensor's.
      const std::int64_t start = writes && launch != spaced.copy ? spaced.copied_bytes : 0;
      spaced.is_possible &=
          takes_any_strides(piece[launch].type->step) && spaced.run_bytes % size == 0 &&
          OperandSizes(&piece.sizes_[at], word.rank).keeps_to_runs(spaced.run_bytes / size, ceil_div(start, size));
      uses_.push_back({spaced_of_[word.buffer], at, word.rank, size});
    });
  }
}

void Growth::find_memory(const Piece& piece, Spaced& result) {
  Storage::Spacing& own = result.spacing;
  DeviceState& device = *piece.buffers_[result.buffer].device;
  if (const int known = spaced_of_[result.source]; known >= 0 && spaced_[known].is_possible) {
    const Storage::Spacing& old = spaced_[known].spacing;
    if (old.runs == own.runs && old.pitch >= result.run_bytes) {
      own = {Ref<Storage>::make(device, old.memory->bytes()), old.runs, old.pitch};
      return own.memory->allocate_from(old.memory);
    }
  }
  const std::int64_t growth = result.run_bytes - result.copied_bytes;
  const std::int64_t gap = std::clamp(16 * growth, result.run_bytes / 8, result.run_bytes / 2);
  own.pitch = static_cast<std::int64_t>(round_up(result.run_bytes + gap, 64));
  own.memory = Ref<Storage>::make(device, own.runs * own.pitch);
}

void Growth::begin(Piece& piece) {
  // Strides decide the order of some sums, and a resumed run would have others.
  if ((piece.copies_.empty() && !piece.holds_spaced_) || piece.is_deterministic()) return;
  spaced_of_.assign(piece.buffers_.size(), -1);
  for (int number = 0; piece.holds_spaced_ && number < std::ssize(piece.buffers_); ++number) {
    const Piece::Buffer& buffer = piece.buffers_[number];
    if (!buffer.is_spaced || buffer.is_written || buffer.is_scattered || buffer.anchor != 0) continue;
    Storage::Spacing spacing = buffer.storage->spacing();
    if (!spacing.memory) continue;
    const std::int64_t run_bytes = static_cast<std::int64_t>(buffer.storage->bytes()) / spacing.runs;
    add({number, std::move(spacing), run_bytes});
  }
  for (const std::size_t launch : piece.copies_) note_copy(piece, launch);
  if (spaced_.empty()) return;
  find_uses(piece);
  for (Spaced& each : spaced_) {
    if (each.source >= 0 && each.is_possible) find_memory(piece, each);
  }

  for (const auto& [number, at, rank, size] : uses_) {
    const Spaced& spaced = spaced_[number];
    if (!spaced.is_possible) continue;
    OperandSizes(&piece.sizes_[at], rank)
        .step_over_gaps(spaced.run_bytes / size, (spaced.spacing.pitch - spaced.run_bytes) / size);
  }
  for (Spaced& each : spaced_) {
    if (!each.is_possible) continue;
    Piece::Buffer& buffer = piece.buffers_[each.buffer];
    each.replaced = std::exchange(buffer.storage, each.spacing.memory);
    if (buffer.is_new()) buffer.bytes = buffer.storage->bytes();
    piece.extended_bytes_ += each.copied_bytes * each.spacing.runs;
  }
}

void Growth::end(Piece& piece) noexcept {
  for (Spaced& each : spaced_) {
    if (!each.replaced) continue;
    if (each.source >= 0 && each.spacing.memory->has_memory()) each.replaced->keep_spaced(std::move(each.spacing));
    piece.buffers_[each.buffer].storage = std::move(each.replaced);
  }
  spaced_.clear();
}

}  // namespace tenon::detail
