// Chooses how threads and blocks share a program's rows and columns.

#include "kernels/cuda/traversal.hpp"

#include "kernels/ir/memo.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t most_resident_blocks = 8;  // On each multiprocessor.
constexpr int warp_bits = 5;

/// Elements of float64 count twice.
bool is_large(const Op& op) {
  constexpr int64_t most_small_elements = 1 << 20;
  const auto is_wide = [&](const Operand& x) { return x.dtype == float64 && x.source == Source::Memory; };
  return element_count(op.shape) * (std::ranges::any_of(op.inputs, is_wide) ? 2 : 1) > most_small_elements;
}

/// A map is one row.
LoopNest make_nest(const Op& op) {
  LoopNest nest(op);
  if (op.kind == OpKind::Map) std::swap(nest.rows, nest.columns);
  return nest;
}

std::shared_ptr<const Schedule> schedule_of(const Op& op, const LoopNest& nest) {
  Form form(op);
  for (std::size_t i = 0; i < nest.rows.strides.size(); ++i) form.add(nest.rows.moves(i), nest.columns.moves(i));
  return remembered(form, [&] { return Schedule(op, nest, false); });
}

class GeometryChooser {
 public:
  GeometryChooser(TraversalGeometry& geometry, const Op& op, const CardLimits& card, bool is_large)
      : g_(geometry), op_(op), card_(card), is_large_(is_large) {}

  void choose() {
    if (op_.kind != OpKind::Map) g_.mode = g_.nest.rows_adjacent ? Mode::Across : Mode::Along;
    choose_packs();
    g_.all_packs_full = is_large_ && g_.spread == 1 && !g_.peels && g_.plan.packed_length % g_.width == 0;
    if (is_large_ && g_.spread == 1 && g_.width > 1) find_aligned();
    g_.has_small_offsets = has_small_offsets();
    g_.plan.lane_bits = choose_lane_bits(g_.plan.columns);
    g_.plan.parts = 1;
    if (g_.mode == Mode::Along && g_.schedule.element_outputs.empty() && reads_vector()) {
      std::ranges::copy_if(streamed_inputs(), std::back_inserter(g_.prefetched),
                           [&](std::size_t i) { return has_all_elements(i); });
    }
    if (op_.kind == OpKind::RowsAndColumnSums) {
      sum_columns();
    } else if (!g_.schedule.splittable()) {
      // Alone on its multiprocessor, a block would leave memory idle while it computes.
      const bool is_alone = g_.mode == Mode::Along && 2 * g_.plan.columns * streamed_input_bytes() > card_.shared_bytes;
      if (is_large_ && ((!is_alone && hold_rows(1)) || hold_rows(card_.cluster_blocks))) return count_plain_rounds();
      const bool is_serial = is_large_ ? g_.groups(g_.plan.lane_bits) < full_grid() / 2
                                       : has_few_long_rows(LoopNest(op_), g_.schedule, card_.multiprocessors);
      if (is_serial) g_.refusal = "a few long rows would leave most of the card idle";
    } else if (is_large_ && g_.mode == Mode::Across && g_.reduces()) {
      stream_across();
    } else {
      if (is_large_ && g_.mode == Mode::Along) share_short_rows_among_fewer_lanes();
      split_among(full_grid());
      g_.join_lane_bits = choose_lane_bits(g_.plan.parts);
    }
  }

 private:
  Loops& packed() { return g_.mode == Mode::Across ? g_.nest.rows : g_.nest.columns; }
  int64_t full_grid() const { return card_.multiprocessors * most_resident_blocks; }
  int64_t rounds(int64_t lane_bits) const { return ceil_div(g_.plan.columns, int64_t{1} << lane_bits); }

  bool has_small_offsets() const {
    for (std::size_t i = 0; i < argument_count(op_); ++i) {
      if (reach(op_.shape, operand_at(op_, i).strides).size() > max_small_count) return false;
    }
    const int64_t count = element_count(op_.shape);
    return count > 0 && count <= max_small_count && g_.plan.columns <= max_small_count;
  }

  /// Whether each row is paired with one vector, as a matrix that multiplies it is.
  bool reads_vector() const {
    for (std::size_t i = 0; i < op_.inputs.size(); ++i) {
      if (op_.inputs[i].source == Source::Memory && g_.nest.columns.moves(i) && !g_.nest.rows.moves(i)) return true;
    }
    return false;
  }

  bool has_all_elements(std::size_t position) const {
    const Operand& operand = operand_at(op_, position);
    for (std::size_t axis = 0; axis < op_.shape.size(); ++axis) {
      if (op_.shape[axis] > 1 && operand.strides[axis] == 0) return false;
    }
    return operand.source == Source::Memory && !operand.table;
  }

  /// The operands that set the pace, and are contiguous along the packed axis.
  std::vector<std::size_t> packed_operands() const {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < g_.packed().strides.size(); ++i) {
      if (operand_at(op_, i).source != Source::Memory || !g_.nest.columns.moves(i)) continue;
      if (g_.packed().strides[i].back() != 1) continue;
      if (!is_large_ || has_all_elements(i) || operand_at(op_, i).table) found.push_back(i);
    }
    return found;
  }

  /// Whether some of its runs along the packed axis start between multiples of so many elements.
  bool is_misaligned(std::size_t operand, int elements) const {
    int odd_strides = 0;
    for (const Loops* loops : {&g_.nest.rows, &g_.nest.columns}) {
      for (const int64_t stride : loops->strides[operand]) odd_strides += stride % elements != 0 ? 1 : 0;
    }
    return odd_strides > 1;  // The packed axis's own is one.
  }
  bool is_misaligned(int elements) const {
    return std::ranges::any_of(streamed_, [&](std::size_t operand) { return is_misaligned(operand, elements); });
  }

  /// Whether the same few elements at the start of a row would align all operands that move along it.
  bool can_peel() const {
    const int64_t shortest_row = 8 * int64_t{g_.width};
    if (g_.mode != Mode::Along || streamed_.empty() || op_.kind == OpKind::RowsAndColumnSums ||
        g_.nest.rows.sizes.size() > 1 || g_.nest.columns.sizes.size() > 1 || g_.plan.packed_length < shortest_row ||
        (g_.plan.packed_length % g_.width == 0 && !is_misaligned(g_.width)))
      return false;
    for (std::size_t i = 0; i < argument_count(op_); ++i) {
      if (operand_at(op_, i).source != Source::Memory || !g_.nest.columns.moves(i)) continue;
      const int64_t lag = g_.nest.rows.strides[i][0] - g_.nest.rows.strides[streamed_[0]][0];
      if (!has_all_elements(i) || g_.nest.columns.strides[i][0] != 1 || lag % g_.width != 0) return false;
    }
    return true;
  }

  void find_aligned() {
    for (std::size_t i = 0; i < argument_count(op_); ++i) {
      const Operand& operand = operand_at(op_, i);
      const bool is_packed = g_.nest.columns.moves(i) && g_.packed().strides[i].back() == 1;
      // Each block leaves its column sums right behind those of the block before.
      if (i >= op_.inputs.size() && is_column_sum(op_, operand) && !g_.all_packs_full) continue;
      if (operand.source == Source::Memory && !operand.table && is_packed && (g_.peels || !is_misaligned(i, g_.width)))
        g_.aligned.push_back(i);
    }
  }

  /// Then packs of neighbours would only set neighbouring threads further apart.
  bool has_mostly_gaps() const {
    std::size_t with_gaps = 0;
    for (std::size_t i = 0; i < argument_count(op_); ++i)
      with_gaps += has_all_elements(i) && std::abs(g_.packed().strides[i].back()) > 1 ? 1 : 0;
    return with_gaps > streamed_.size();
  }

  /// Then a thread needs a spread pack to keep enough in flight. Stores with gaps are slower so.
  bool loads_little_between_gaps() const {
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < argument_count(op_); ++i) {
      if (!has_all_elements(i)) continue;
      if (i >= op_.inputs.size() && std::abs(g_.packed().strides[i].back()) > 1) return false;
      if (i < op_.inputs.size()) bytes += element_size(op_.inputs[i].dtype);
    }
    return has_mostly_gaps() && bytes <= 8;
  }

  /// A pack moves 16 bytes of the widest operand.
  void choose_packs() {
    streamed_ = packed_operands();
    std::size_t widest = 0;
    for (const std::size_t i : streamed_) widest = std::max(widest, element_size(operand_at(op_, i).dtype));
    g_.width = widest == 0 ? 1 : static_cast<int>(std::min<std::size_t>(16 / widest, 8));

    const std::optional<std::size_t> crossing = is_large_ && g_.mode == Mode::Flat ? transposed_loop() : std::nullopt;
    if (is_large_ && g_.mode == Mode::Flat && !crossing && has_mostly_gaps()) g_.width = 1;
    const int64_t length = g_.plan.packed_length = packed().sizes.back();
    if (is_large_ && !crossing && g_.mode != Mode::Across && g_.width == 1 && length >= 32 &&
        loads_little_between_gaps()) {
      g_.width = 4;
      spread_packs(length >= 128 ? 32 : 8);
      return count_packs();
    }
    // In a tile, half a warp can go along the other axis.
    int spread = crossing && length < g_.width << warp_bits ? 16 : 32;
    // A map's short rows take narrower packs, so that those too can be spread.
    if (is_large_ && g_.mode == Mode::Flat && !crossing && length > 4 && is_misaligned(g_.width)) {
      while (g_.width > 1 && length < int64_t{g_.width} * spread) g_.width /= 2;
    }
    while (is_large_ && g_.mode == Mode::Across && g_.width >= 2 * length) g_.width /= 2;
    // Misaligned packs of a half type gain most from being spread, so short rows of those are too, over a few
    // lanes. One spread keeps their lengths to one kernel.
    constexpr int short_spread = 8;
    const auto holds_halves = [&](std::size_t input) { return is_half(op_.inputs[input].dtype); };
    const bool is_short_row = is_large_ && g_.mode == Mode::Along && !g_.schedule.splittable() &&
                              length > int64_t{4} * short_spread && length < int64_t{g_.width} * spread &&
                              std::ranges::any_of(streamed_inputs(), holds_halves);
    if (is_short_row) spread = short_spread;
    const int64_t span = int64_t{g_.width} * spread;
    // Rows that are held side by side get too few lanes for spread packs.
    const bool may_spread = is_large_ && length >= span && (g_.mode != Mode::Across || g_.schedule.splittable());
    if (is_large_ && can_peel()) {
      g_.peels = true;
      g_.plan.row_step = g_.nest.rows.strides[streamed_[0]][0];
      packed().sizes.back() = ceil_div(length - 1, g_.width) + 1;
    } else if ((is_short_row || may_spread) && is_misaligned(g_.width)) {
      spread_packs(spread);
    } else {
      packed().sizes.back() = ceil_div(length, g_.width);
    }
    count_packs();
    if (crossing) cut_into_tiles(*crossing);
  }

  void spread_packs(int spread) {
    const int64_t span = int64_t{g_.width} * spread;
    g_.spread = spread;
    packed().sizes.back() =
        g_.plan.packed_length / span * spread + std::min<int64_t>(g_.plan.packed_length % span, spread);
  }

  void count_packs() {
    g_.plan.rows = g_.nest.rows.count();
    g_.plan.columns = g_.nest.columns.count();
  }

  /// The loop along which an operand is contiguous, if that is not the packed one.
  std::optional<std::size_t> transposed_loop() const {
    const Loops& loops = g_.nest.columns;
    for (std::size_t i = 0; i < loops.strides.size(); ++i) {
      if (!has_all_elements(i) || std::abs(loops.strides[i].back()) == 1) continue;
      for (std::size_t loop = 0; loop + 1 < loops.sizes.size(); ++loop) {
        if (std::abs(loops.strides[i][loop]) == 1) return loop;
      }
    }
    return {};
  }

  /// Neighbouring threads take a patch of both contiguous axes, so that the caches serve the transposed operand.
  void cut_into_tiles(std::size_t crossing) {
    Loops& loops = g_.nest.columns;
    const auto move_inward = [&](Shape& values) {
      std::rotate(values.begin() + crossing, values.begin() + crossing + 1, values.end() - 1);
    };
    move_inward(loops.sizes);
    for (Strides& strides : loops.strides) move_inward(strides);

    int64_t& height = loops.sizes[loops.sizes.size() - 2];
    int64_t& packs = loops.sizes.back();
    // Writing part of a 32-byte sector is slow, so lines that end inside one are made long.
    const bool has_long_lines = packs >= 16 && is_misaligned(2 * g_.width);
    const int low = std::min(bits_for(packs), has_long_lines ? warp_bits : line_bits);
    constexpr int most_height_bits = 7;
    const TilePlan tile{height, low, std::min(bits_for(height), most_height_bits),
                        std::min(bits_for(packs) - low, warp_bits - low)};
    height = ceil_div(height, int64_t{1} << tile.height_bits);
    packs = ceil_div(packs, int64_t{1} << (tile.line_bits + tile.lines_bits));
    g_.tile = tile;
    g_.plan.columns = loops.count() << (tile.line_bits + tile.height_bits + tile.lines_bits);
    // Along such a line, each thread would read a transposed input from a different line of the cache.
    if (!has_long_lines || tile.line_bits + tile.height_bits < block_bits) return;
    for (std::size_t i = 0; i < op_.inputs.size(); ++i) {
      const Strides& strides = loops.strides[i];
      if (has_all_elements(i) && std::abs(strides[strides.size() - 2]) == 1) g_.mirrored.push_back(i);
    }
  }

  /// As many lanes as there are columns, less those that would only add to the cost of combining them.
  int choose_lane_bits(int64_t columns) const {
    if (g_.mode == Mode::Flat) return block_bits;
    const bool across = g_.mode == Mode::Across;
    // Across rows, a block keeps a line of packs side by side, and a whole warp's if the card is full anyway.
    const int row_bits = bits_for(g_.plan.rows);
    int bits = std::min(bits_for(columns), across ? block_bits - std::min(row_bits, line_bits) : block_bits);
    const int fewest = across ? block_bits - std::min(row_bits, warp_bits) : warp_bits;
    while (bits > fewest && g_.groups(bits - 1) >= full_grid() && (across || columns >> bits < 8)) --bits;
    return bits;
  }

  int fewest_lane_bits_along() const {
    const int bits = bits_for(g_.plan.columns);
    if (g_.spread > 1) return std::min(bits, std::max(bits_for(g_.spread), line_bits));
    // Two packs share a thread's setting out, and two lanes a sector of memory.
    return std::clamp(bits - 1, std::min(bits, 1), line_bits);
  }

  /// One pack would not pay for a thread's share of setting out and combining.
  void share_short_rows_among_fewer_lanes() {
    const int for_four_rounds = std::max(bits_for(g_.plan.columns) - 2, fewest_lane_bits_along());
    if (for_four_rounds < warp_bits) g_.plan.lane_bits = for_four_rounds;
  }

  int64_t choose_parts(int64_t blocks) const {
    // With no reduction there is no join to write a row's outputs after all parts have read its inputs.
    if (!g_.reduces() && !g_.schedule.row_outputs.empty()) return 1;
    const int64_t all_rounds = rounds(g_.plan.lane_bits);
    const int64_t room = std::max<int64_t>(blocks / g_.groups(g_.plan.lane_bits), 1);
    if (!g_.reduces()) return std::clamp<int64_t>(all_rounds, 1, 8 * room);
    constexpr int64_t rounds_worth_a_launch = 8;
    if (all_rounds <= rounds_worth_a_launch) return 1;
    const int64_t parts = std::min(all_rounds / 2, room);
    if (g_.resident_blocks > 0) return balance(parts, all_rounds);
    // Its registers may leave room for fewer blocks than there are, and short ones leave less of a tail.
    constexpr int64_t long_run = 32;
    return std::max(parts, std::min(all_rounds / long_run, 4 * room));
  }

  /// So many parts or a few more, such that the multiprocessors get about as many rounds each.
  int64_t balance(int64_t fewest, int64_t all_rounds) const {
    constexpr int64_t rounds_to_start = 4;
    constexpr int64_t rounds_to_join = 16;
    constexpr int64_t most_added = 8;
    const auto busiest = [&](int64_t parts) {
      const int64_t blocks = ceil_div(g_.groups(g_.plan.lane_bits) * parts, card_.multiprocessors);
      return blocks * (ceil_div(all_rounds, parts) + rounds_to_start) + (parts > 1 ? rounds_to_join : 0);
    };
    int64_t best = fewest;
    for (int64_t parts = fewest + 1; parts <= std::min(all_rounds / 2, fewest + most_added); ++parts) {
      if (busiest(parts) < busiest(best)) best = parts;
    }
    return best;
  }

  /// The blocks that run at once share one stretch of memory, and the next ones the stretch behind it. Tiles are
  /// quicker in one wave.
  void sweep_in_waves() {
    constexpr int wave_bits = 10;
    constexpr int64_t wave_blocks = 1 << wave_bits;
    g_.plan.wave_bits = bits_for(g_.plan.parts);
    g_.plan.wave_length = g_.plan.columns;
    if (g_.tile || g_.plan.parts <= wave_blocks) return;
    const int64_t all_rounds = rounds(block_bits);
    const int64_t wave_rounds = ceil_div(all_rounds, g_.plan.parts) * wave_blocks;
    g_.plan.wave_bits = wave_bits;
    g_.plan.wave_length = std::min(wave_rounds, all_rounds) << block_bits;
    g_.plan.parts = all_rounds / wave_rounds * wave_blocks + std::min(all_rounds % wave_rounds, wave_blocks);
  }

  void split_among(int64_t blocks) {
    g_.plan.parts = choose_parts(blocks);
    if (g_.mode == Mode::Flat) sweep_in_waves();
    if (g_.plan.parts > 1 && g_.reduces()) g_.plan.stage = Stage::Split;
  }

  void count_rounds() {
    g_.counts_rounds = true;
    // Terms of a half type carry far more rounding than their sum adds.
    g_.has_short_sums = g_.full_rounds() <= (g_.width == 8 ? 2048 : 64);
  }

  void count_plain_rounds() {
    if (!g_.peels && (g_.mode != Mode::Along || g_.spread < 1 << warp_bits || g_.nest.columns.sizes.size() > 1)) return;
    const int64_t length = g_.plan.packed_length - (g_.peels ? g_.width - 1 : 0);
    g_.plain_rounds = length / (int64_t{g_.width} * g_.spread) * g_.spread / (g_.plan.parts << g_.plan.lane_bits);
  }

  std::vector<std::size_t> streamed_inputs() const {
    std::vector<std::size_t> inputs = streamed_;
    std::erase_if(inputs,
                  [&](std::size_t operand) { return operand >= op_.inputs.size() || op_.inputs[operand].table; });
    return inputs;
  }

  /// Of one pack of each.
  int64_t streamed_input_bytes() const {
    std::size_t bytes = 0;
    for (const std::size_t operand : streamed_inputs()) bytes += element_size(op_.inputs[operand].dtype);
    return static_cast<int64_t>(bytes) * g_.width;
  }

  /// The shared memory through which a thread's totals are combined.
  int64_t exchange_bytes() const {
    std::set<std::size_t> sizes;
    for (const Sweep& sweep : g_.schedule.sweeps) {
      for (const int value : sweep.reductions) sizes.insert(element_size(g_.schedule.program.code[value].type));
    }
    int64_t bytes = 0;
    for (const std::size_t size : sizes) bytes += static_cast<int64_t>(size) * g_.row_width();
    return bytes;
  }

  /// `spare_threads` have no use for their last slot.
  bool stage(Staging staging, int64_t slots, int thread_bits, int64_t spare_threads = 0, bool is_cluster = false) {
    const std::vector<std::size_t> inputs = streamed_inputs();
    if (inputs.empty()) return false;
    const int64_t round_bytes = streamed_input_bytes() << thread_bits;
    const auto last_bytes = static_cast<int64_t>(element_size(op_.inputs[inputs.back()].dtype)) * g_.width;
    const int64_t bytes = slots * round_bytes - spare_threads * last_bytes;
    const int64_t for_a_cluster = is_cluster ? 5 << 10 : 0;  // More than any `ClusterExchange` takes.
    if (bytes + (exchange_bytes() << thread_bits) + for_a_cluster > card_.shared_bytes) return false;
    g_.staging = staging;
    g_.cached = inputs;
    g_.slots = slots;
    g_.round_bytes = round_bytes;
    g_.shared_bytes = bytes;
    return true;
  }

  /// False if the rows do not fit so many blocks.
  bool hold_rows(int parts) {
    // With this much for each thread, shared memory has room for enough blocks to overlap loading with computing.
    constexpr int64_t thread_bytes = 160;
    const int64_t pack_bytes = std::max<int64_t>(streamed_input_bytes(), 1);
    // A thread with eight rows has their values to compute too, which more elements must pay for.
    const int64_t most_rounds =
        g_.row_width() == 8 && pack_bytes <= 16 ? 16 : std::clamp<int64_t>(thread_bytes / pack_bytes, 2, 8);
    const int slot_bits = g_.mode == Mode::Across ? std::min(bits_for(g_.plan.rows), line_bits) : 0;
    const auto own_rounds = [&](int lane_bits) { return ceil_div(rounds(lane_bits), parts); };
    int bits = g_.mode == Mode::Across ? 0 : fewest_lane_bits_along();
    while (own_rounds(bits) > most_rounds && bits + slot_bits <= block_bits) ++bits;
    // A cluster's blocks wait for each other, so it takes four on a multiprocessor to keep it busy.
    const bool four_fit =
        4 * (own_rounds(block_bits - slot_bits) * streamed_input_bytes() << block_bits) <= card_.shared_bytes;
    if (parts > 1) bits = block_bits - slot_bits + (four_fit ? 0 : 1);
    const int thread_bits = std::max(block_bits, bits + slot_bits);
    const int64_t spare_threads = bits == thread_bits && parts == 1 ? (rounds(bits) << bits) - g_.plan.columns : 0;
    if (!stage(Staging::Row, own_rounds(bits), thread_bits, spare_threads, parts > 1)) return false;
    g_.plan.parts = parts;
    g_.plan.lane_bits = bits;
    g_.thread_bits = thread_bits;
    // Left alone, the compiler would repeat arithmetic to save registers for more blocks than shared memory holds.
    g_.resident_blocks = 1024 / g_.threads();
    count_rounds();
    return true;
  }

  /// Only with two blocks on each multiprocessor, of which one loads while the other computes.
  void sum_columns() {
    g_.refusal = "column sums are taken only beside short rows that lie along memory";
    if (g_.mode != Mode::Along || !hold_rows(1)) return;
    for (std::size_t i = 0; i < op_.outputs.size(); ++i) {
      if (!is_column_sum(op_, op_.outputs[i])) continue;
      g_.summed.push_back(op_.inputs.size() + i);
      const auto size = static_cast<int64_t>(element_size(backend::register_type(op_.outputs[i].dtype)));
      g_.round_bytes += size * g_.width * g_.threads();
    }
    g_.shared_bytes = g_.slots * g_.round_bytes;
    const int64_t room =
        card_.shared_bytes / (g_.shared_bytes + (exchange_bytes() << g_.thread_bits) + reserved_shared_bytes);
    if (room < 2) return;
    g_.refusal = {};
    g_.resident_blocks = static_cast<int>(std::min<int64_t>(room, g_.resident_blocks));
    g_.summing_blocks = std::min(g_.groups(g_.plan.lane_bits), card_.multiprocessors * g_.resident_blocks);
  }

  /// The registers that a thread's rows take, in bytes.
  int64_t row_state_bytes() const {
    const Sweep& sweep = g_.schedule.sweeps[0];
    std::size_t bytes = 0;
    for (const std::vector<int>* values : {&sweep.row_code, &sweep.reductions}) {
      for (const int value : *values) bytes += element_size(g_.schedule.program.code[value].type);
    }
    return static_cast<int64_t>(bytes) * g_.width;
  }

  /// Few blocks, which all run at once, leave few totals to join. The ring keeps enough of their loads in flight.
  void stream_across() {
    constexpr int64_t few_registers = 16 * sizeof(float);
    g_.resident_blocks = row_state_bytes() > few_registers ? 2 : 4;
    const int slot_bits = std::min(bits_for(g_.plan.rows), g_.spread > 1 ? warp_bits : warp_bits - 1);
    const int for_eight_rounds = std::max(bits_for(g_.plan.columns) - 3, 0);
    g_.plan.lane_bits = std::min(block_bits - slot_bits, for_eight_rounds);
    split_among(card_.multiprocessors * g_.resident_blocks);
    g_.join_lane_bits = std::clamp(bits_for(g_.plan.parts) - 1, 0, block_bits);
    g_.joins_apart = g_.plan.stage == Stage::Split && std::ranges::none_of(g_.schedule.program.code, checks_index);
    count_rounds();
    if (g_.spread > 1 || is_misaligned(g_.width)) return;  // Only whole packs load in the background.
    constexpr int64_t bytes_in_flight = 96 << 10;          // On each multiprocessor.
    const int64_t round_bytes = std::max<int64_t>(streamed_input_bytes(), 1) * block_threads * g_.resident_blocks;
    g_.ring_depth = static_cast<int>(std::clamp<int64_t>(bytes_in_flight / round_bytes, 2, 8));
    stage(Staging::Ring, g_.ring_depth, block_bits);
  }

  TraversalGeometry& g_;
  const Op& op_;
  const CardLimits& card_;
  bool is_large_;
  std::vector<std::size_t> streamed_;
};

}  // namespace

TraversalGeometry::TraversalGeometry(const Op& op, const CardLimits& card, bool counts_as_large)
    : nest(make_nest(op)), shared_schedule(schedule_of(op, nest)) {
  const bool takes_large_form = counts_as_large || is_large(op);
  GeometryChooser(*this, op, card, takes_large_form).choose();
  if (!takes_large_form) return;
  // Blocks that take turns along the columns, or the rows, add up in an order that must not change.
  const bool takes_turns = !summed.empty() || (mode != Mode::Flat && plan.parts > std::max(holders(), 1));
  course = takes_turns ? Course::Forwards : Course::Either;
}

}  // namespace tenon::detail::cuda
