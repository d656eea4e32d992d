// Lays a chain out in shared memory, with the tallest tile of rows that keeps the card busy.

#include "kernels/cuda/chain_geometry.hpp"
#include "core/first_fit.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

bool has_factors(const ChainMember& member) {
  return member.role == ChainRole::Product || member.role == ChainRole::ProductSum;
}

/// What each thread keeps of the sums over rows.
int64_t summing_registers(const std::vector<ChainMember>& members, int threads) {
  int64_t registers = 0;
  for (const ChainMember& member : members) {
    if (member.role == ChainRole::ColumnSum) registers += 2 * std::ssize(member.op.inputs);
    if (member.role != ChainRole::ProductSum) continue;
    const WarpShape part(padded_in_chain(member.op.shape[0]), padded_in_chain(member.op.shape[1]), threads);
    registers += part.rows * part.columns / warp_threads;
  }
  return registers;
}

/// Whether cuBLASLt would gain more on the float32 products than the chain saves by keeping its rows on the chip.
bool is_bound_by_multiplying(const std::vector<ChainMember>& members) {
  constexpr int64_t steps_for_each_byte = 6;
  int64_t steps = 0;
  int64_t bytes = 0;
  for (const ChainMember& member : members) {
    const Op& op = member.op;
    if (has_factors(member) && op.inputs[0].dtype == float32) {
      const int64_t other = member.role == ChainRole::Product ? op.inputs[0].shape[1] : padded_in_chain(op.shape[0]);
      steps += other * padded_in_chain(op.shape[1]);
    }
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      const Operand& operand = operand_at(op, i);
      if (const std::optional<std::size_t> axis = member.row_axis(i))
        bytes +=
            RowLayout(operand.shape, operand.strides, *axis).width * static_cast<int64_t>(element_size(operand.dtype));
    }
  }
  return steps > steps_for_each_byte * bytes;
}

/// Whether a block's rows beyond an even share take longer to multiply than the launches that the chain saves.
bool leaves_card_idle(const std::vector<ChainMember>& members, int64_t extra_rows) {
  constexpr int64_t steps_in_a_launch = 160'000;
  int64_t steps = 0;
  for (const ChainMember& member : members) {
    if (has_factors(member) && member.op.inputs[0].dtype == float32)
      steps += extra_rows * member.op.inputs[0].shape[1] * padded_in_chain(member.op.shape[1]);
  }
  return steps > steps_in_a_launch * (std::ssize(members) - 1);
}

class ChainPlanner {
 public:
  ChainPlanner(ChainGeometry& geometry, Slots slots) : g_(geometry), slots_(slots) {}

  void find_tiles() {
    g_.tile_of.assign(slots_.size(), -1);
    for (std::size_t position = 0; position < g_.members.size(); ++position) {
      const ChainMember& member = g_.members[position];
      for (std::size_t i = 0; i < argument_count(member.op); ++i) {
        const Operand& operand = operand_at(member.op, i);
        if (operand.table || (operand.source != Source::Memory && operand.source != Source::Link)) continue;
        const std::optional<std::size_t> axis = member.row_axis(i);
        g_.tile_of[member.first_argument + i] =
            axis ? tile_of_rows(member, position, i, *axis) : shared_tile(member, position, i);
      }
    }
  }

  /// False if it does not fit.
  bool lay_out(int64_t tile_rows, int64_t room) {
    std::vector<LinkLifetime> lifetimes;
    for (ChainTile& tile : g_.tiles) {
      tile.lifetime.bytes = tile_bytes(tile.dtype, tile.padded_lines(tile_rows), padded_in_chain(tile.length));
      lifetimes.push_back(g_.loops && tile.lines > 0 ? LinkLifetime{tile.lifetime.bytes, 0, g_.members.size()}
                                                     : tile.lifetime);
    }
    g_.shared_bytes = place_first_fit(std::span(lifetimes));
    for (std::size_t i = 0; i < lifetimes.size(); ++i) g_.tiles[i].lifetime.offset = lifetimes[i].offset;
    g_.tile_rows = tile_rows;
    return g_.shared_bytes <= room;
  }

 private:
  /// A tile loads while the member before its first reader computes.
  static std::size_t fetched_at(std::size_t position) { return position == 0 ? 0 : position - 1; }

  int add(const ChainTile& tile) {
    g_.tiles.push_back(tile);
    return static_cast<int>(g_.tiles.size()) - 1;
  }

  int tile_of_rows(const ChainMember& member, std::size_t position, std::size_t i, std::size_t axis) {
    const Operand& operand = operand_at(member.op, i);
    const RowLayout layout(operand.shape, operand.strides, axis);
    const bool is_written = i >= member.op.inputs.size();
    auto known = links_.find(operand.link);
    // Where warps only move tiles, loading one again costs nothing, and frees its place meanwhile.
    const bool loads_again = known != links_.end() && g_.is_short && operand.source == Source::Memory &&
                             fetched_at(position) > g_.tiles[known->second].lifetime.last + 1;
    if (known == links_.end() || operand.link < 0 || loads_again) {
      const bool is_summed = member.role == ChainRole::ColumnSum || (has_factors(member) && i < 2);
      if (layout.width == 1 && !is_written && !is_summed) return -1;
      const std::size_t first = is_written ? position : fetched_at(position);
      const int tile = add({operand.dtype,
                            0,
                            layout.width,
                            layout.row_stride,
                            layout.stride,
                            slots_[member.first_argument + i],
                            !is_written,
                            false,
                            {0, first}});
      known = links_.insert_or_assign(operand.link, tile).first;
    }
    // It is stored while the member after computes.
    std::size_t& last = g_.tiles[known->second].lifetime.last;
    last = std::max(last, position + (is_written && operand.source == Source::Memory ? 1 : 0));
    return known->second;
  }

  int shared_tile(const ChainMember& member, std::size_t position, std::size_t i) {
    const Operand& operand = operand_at(member.op, i);
    if (is_sum(member.role) || operand.shape.size() < 2) return -1;
    ChainTile tile{operand.dtype, 1, operand.shape[1], 0, operand.strides[1], slots_[member.first_argument + i], true};
    tile.lifetime = {0, fetched_at(position), position};
    if (member.role != ChainRole::Product || i != 1) return tile.length > 1 && tile.stride != 0 ? add(tile) : -1;
    tile.is_transposed = matrix_layout(operand.shape, operand.strides).value_or(MatrixLayout{}).transposed;
    const std::size_t along = tile.is_transposed ? 0 : 1;
    tile.lines = operand.shape[1 - along];
    tile.line_stride = operand.strides[1 - along];
    tile.length = operand.shape[along];
    tile.stride = operand.strides[along];
    tile.is_weight = true;
    return add(tile);
  }

  ChainGeometry& g_;
  Slots slots_;
  std::map<int, int> links_;  ///< The tile of each.
};

}  // namespace

int64_t padded_in_chain(int64_t size) { return static_cast<int64_t>(std::bit_ceil(std::max<std::uint64_t>(size, 16))); }

WarpShape::WarpShape(int64_t all_rows, int64_t all_columns, int threads) : rows(all_rows), columns(all_columns) {
  for (int warps = 1; warps < threads / warp_threads && std::max(rows, columns) > 16; warps *= 2) {
    (rows >= columns ? rows : columns) /= 2;
  }
}

ChainGeometry::ChainGeometry(const Op& chain, Slots slots, const CardLimits& card)
    : members(members_of(chain)), rows(members[0].rows()) {
  for (const ChainMember& member : members) {
    const DType dtype = member.op.inputs.empty() ? float32 : member.op.inputs[0].dtype;
    const auto is_wide = [](const Operand& input) { return input.dtype == float64 && input.strides[0] != 0; };
    if (has_factors(member) ? dtype == float64
                            : is_sum(member.role) && std::ranges::any_of(member.op.inputs, is_wide)) {
      refusal = "no chains in float64";
    }
  }
  is_short =
      rows <= short_chain_rows * card.multiprocessors && std::ranges::none_of(members, is_sum, &ChainMember::role);
  const int64_t least_tile = padded_in_chain(ceil_div(rows, card.multiprocessors));
  if (is_short ? leaves_card_idle(members, least_tile - rows / card.multiprocessors) : is_bound_by_multiplying(members))
    refusal = "its float32 products are faster apart";
  if (!refusal.empty()) return;

  ChainPlanner planner(*this, slots);
  planner.find_tiles();
  if (is_short) {
    threads = 2 * block_threads;
    blocks = ceil_div(rows, least_tile);
    if (!planner.lay_out(least_tile, card.shared_bytes - reserved_shared_bytes))
      refusal = "it does not fit shared memory";
    return;
  }
  // In a short tile, multiply-adds wait for shared memory.
  const bool needs_tall_tiles = std::ranges::any_of(
      members, [](const ChainMember& member) { return has_factors(member) && member.op.inputs[0].dtype == float32; });
  // With two blocks on a multiprocessor, one computes while the other waits. That beats a taller tile.
  for (const auto& [tall, resident] : {std::pair{128, 2}, {64, 2}, {128, 1}, {64, 1}, {32, 2}, {32, 1}}) {
    const int64_t count = ceil_div(rows, tall);
    const int64_t at_once = resident * card.multiprocessors;
    loops = count > at_once;
    const bool fills_card = 4 * count >= 3 * at_once || (tall == 32 && resident == 1);
    threads = 2 * block_threads / resident;
    constexpr int64_t spare_registers = 72;
    if ((needs_tall_tiles && tall < 64) || !fills_card ||
        (loops && summing_registers(members, threads) > spare_registers))
      continue;
    if (!planner.lay_out(tall, card.shared_bytes / resident - reserved_shared_bytes)) continue;
    resident_blocks = resident;
    blocks = ceil_div(count, ceil_div(count, at_once));
    return;
  }
  refusal = "it has too few rows, or does not fit shared memory and the registers";
}

}  // namespace tenon::detail::cuda
