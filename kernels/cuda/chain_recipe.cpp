// Writes the kernel of a chain, and the launch that finishes its sums.

#include "core/fail.hpp"
#include "kernels/cuda/chain_geometry.hpp"
#include "kernels/cuda/program_writer.hpp"
#include "kernels/ir/program_builder.hpp"

#include <algorithm>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

class ChainWriter {
 public:
  ChainWriter(Recipe& recipe, const ChainGeometry& geometry, Slots slots)
      : recipe_(recipe), g_(geometry), slots_(slots) {
    call_ = {.name = "tenon_chain",
             .header = "chain.cuh",
             .blocks = g_.blocks,
             .threads = g_.threads,
             .resident_blocks = g_.resident_blocks,
             .shared_bytes = g_.shared_bytes};
    joins_.kind = OpKind::Batch;
  }

  void add_calls() {
    std::string& body = call_.body;
    for (std::size_t number = 0; number < g_.tiles.size(); ++number) {
      const ChainTile& tile = g_.tiles[number];
      call_.prelude +=
          text("const SharedTile<{}, {}, {}> t{}({});\n", stored_type(tile.dtype), tile.padded_lines(g_.tile_rows),
               padded_in_chain(tile.length), number, tile.lifetime.offset);
      if (g_.loops && tile.lines > 0) fetch(static_cast<int>(number));
    }
    call_.prelude += text("const i64 rows = {};\n", call_.pass(g_.rows));
    body += text("i64 first = i64{{block}} * {};\n", g_.tile_rows);
    body +=
        g_.loops ? text("#pragma unroll 1\nfor (; first < rows; first += gridDim.x * {}) {{\n", g_.tile_rows) : "{\n";
    body += text("const int held = min(rows - first, i64{{{}}});\n", g_.tile_rows);
    as_movers([&] { fetch_for(0); });
    if (g_.loops) prefetch_next_tile();
    for (std::size_t position = 0; position < g_.members.size(); ++position) {
      body += "await_copies<0>();\n__syncthreads();\n";
      as_movers([&] {
        fetch_for(position + 1);
        if (position > 0) store_results(g_.members[position - 1]);
      });
      write(g_.members[position]);
    }
    body += "__syncthreads();\n";
    bool stores = false;
    as_movers([&] { stores = store_results(g_.members.back()); });
    if (stores) body += "__syncthreads();\n";
    body += "}\n" + ending_;
    recipe_.calls.push_back(std::move(call_));
    if (!joins_.members.empty()) add_batch(recipe_, joins_, join_slots_);
  }

 private:
  int tile_of(const ChainMember& member, std::size_t operand) const {
    return g_.tile_of[member.first_argument + operand];
  }

  template <class Write>
  void as_movers(const Write& write) {
    call_.body += g_.is_short ? text("if (threadIdx.x < {}) {{\n", g_.working_threads()) : "{\n";
    write();
    call_.body += "}\n";
  }

  /// The pointer and both strides, for a tile of rows from row `first` on.
  std::string matrix(const ChainTile& tile, Slot slot) {
    const std::string start = call_.pass_pointer(stored_type(tile.dtype), slot);
    const std::string line_stride = call_.pass(tile.line_stride);
    return text("{}{}, {}, {}", start, tile.lines == 0 ? " + first * " + line_stride : "", line_stride,
                pass_step(call_, tile.stride));
  }

  void move(std::string_view verb, int number, Slot slot) {
    const ChainTile& tile = g_.tiles[number];
    call_.body += g_.is_short ? text("{}_tile<{}>(t{}, ", verb, g_.working_threads(), number)
                              : text("t{}.{}<{}>(", number, verb, g_.threads);
    call_.body +=
        text("{}, {}, {});\n", matrix(tile, slot), tile.lines == 0 ? "held" : std::to_string(tile.lines), tile.length);
  }

  void fetch(int number) {
    const ChainTile& tile = g_.tiles[number];
    if (!tile.is_fetched || std::ranges::count(fetched_, number) > 0) return;
    fetched_.push_back(number);
    move("fetch", number, tile.slot);
  }

  /// Starts to load the tiles that the member at `position` is the first to read.
  void fetch_for(std::size_t position) {
    if (position == g_.members.size()) return;
    const ChainMember& member = g_.members[position];
    for (std::size_t i = 0; i < member.op.inputs.size(); ++i) {
      if (tile_of(member, i) >= 0) fetch(tile_of(member, i));
    }
    call_.body += "commit_copies();\n";
  }

  void prefetch_next_tile() {
    call_.body += text("if (const i64 next = first + gridDim.x * {}; next < rows) {{\n", g_.tile_rows);
    for (const ChainTile& tile : g_.tiles) {
      if (tile.lines > 0 || !tile.is_fetched || tile.stride != 1 || tile.line_stride != tile.length) continue;
      call_.body += text("prefetch_run({0} + next * {1}, min(rows - next, i64{{{2}}}) * {1});\n",
                         call_.pass_pointer(stored_type(tile.dtype), tile.slot), tile.length, g_.tile_rows);
    }
    call_.body += "}\n";
  }

  /// False if the member has none in memory.
  bool store_results(const ChainMember& member) {
    bool stores = false;
    for (std::size_t i = member.op.inputs.size(); i < argument_count(member.op); ++i) {
      const int number = tile_of(member, i);
      if (number < 0 || operand_at(member.op, i).source != Source::Memory) continue;
      move("store", number, slots_[member.first_argument + i]);
      stores = true;
    }
    return stores;
  }

  std::string part_type(DType dtype, int64_t rows, int64_t columns) const {
    const WarpShape warp(rows, padded_in_chain(columns), g_.working_threads());
    return text("ChainPart<{}, {}, {}, {}, {}, {}>", stored_type(dtype), rows, padded_in_chain(columns), warp.rows,
                warp.columns, (g_.threads - g_.working_threads()) / warp_threads);
  }

  void write(const ChainMember& member) {
    if (is_sum(member.role)) return write_sum(member);
    const Op& op = member.op;
    const bool multiplies = member.role == ChainRole::Product;
    const DType dtype = multiplies ? op.inputs[0].dtype : float32;
    const int64_t columns = reduced_count(op.shape, axis_bit(1));
    call_.body += text("if ({} part{{}}; part.exists()) {{\n", part_type(dtype, g_.tile_rows, columns));
    if (multiplies) {
      const int weight = tile_of(member, 1);
      call_.body += text("part{}<{}>(t{}.along(part.first_row()), t{}.{}(part.first_column()));\n",
                         g_.is_short ? " = part.product_of" : ".add_product",
                         round_up(op.inputs[0].shape[1], is_half(dtype) ? 16 : 4), tile_of(member, 0), weight,
                         g_.tiles[weight].is_transposed ? "along" : "across");
    }
    // Unrolled, a long program would not fit the instruction cache.
    constexpr int64_t cached_operations = 128;
    const WarpShape warp(g_.tile_rows, padded_in_chain(columns), g_.working_threads());
    const int64_t pairs = warp.rows * warp.columns / warp_threads / 2;
    const int64_t operations = op.program ? operations_of(*op.program) : 0;
    const int64_t together =
        2 * pairs * operations <= cached_operations ? pairs : std::min<int64_t>(pairs, operations > 16 ? 2 : 4);
    call_.body += text("#pragma unroll 1\nfor (int turn = 0; turn < part.pairs; turn += {}) {{\n", together);
    if (multiplies) call_.body += text("Pack<float, 2> picked[{}];\npart.pick(picked, turn);\n", together);
    call_.body += text(
        "#pragma unroll\nfor (int n = 0; n < {}; ++n) {{\nconst int pair = turn + n;\n"
        "const int row = part.row_of(pair);\nconst int column = part.column_of(pair);\n"
        "const int count = part.count_of(pair, held, {});\nconst Point<2> point = part.point_of(pair, first, count);\n",
        together, columns);
    if (multiplies) call_.body += "const auto m0 = picked[n];\n";
    write_map(member, multiplies ? epilogue_part(as_fused(op)) : op);
    call_.body += "}\n}\n}\n";
  }

  /// The operands of an epilogue come one earlier than those of its member.
  void write_map(const ChainMember& member, const Op& map) {
    const std::size_t shift = member.role == ChainRole::Product ? 1 : 0;
    std::vector<Place> places(argument_count(map));
    std::string keeps;
    for (std::size_t i = shift; i < places.size(); ++i) {
      Strides strides = operand_at(map, i).strides;
      strides.resize(2, 0);
      if (reduced_count(map.shape, axis_bit(1)) == 1) strides[1] = 0;
      const int number = tile_of(member, i + shift);
      if (number < 0) {
        places[i].word = call_.pass(slots_[member.first_argument + i + shift]);
        places[i].offset = call_.pass_offset("point", strides);
        places[i].step = pass_step(call_, strides[1]);
      } else if (i >= map.inputs.size()) {
        call_.body += text("Pack<{}, 2> m{};\n", stored_type(g_.tiles[number].dtype), i);
        keeps += text("t{}.set_pair(row, column, m{}, count);\n", number, i);
      } else if (strides[1] == 0) {
        call_.body += text("const auto m{} = spread_along(t{}, row);\n", i, number);
      } else {
        call_.body +=
            text("const auto m{} = t{}.pair({}, column);\n", i, number, g_.tiles[number].lines == 0 ? "row" : "0");
      }
    }
    const ElementSchedule elements(map);
    ProgramWriter writer(call_, map, elements.schedule, std::move(places), 2, 1);
    writer.load(elements.stretch());
    writer.compute_and_store(elements.stretch());
    call_.body += keeps;
  }

  void write_sum(const ChainMember& member) {
    const Op& op = member.op;
    const bool multiplies = member.role == ChainRole::ProductSum;
    const int64_t columns = reduced_count(op.shape, axis_bit(1));
    const int64_t groups = multiplies ? 1 : int64_t{2} * g_.threads / padded_in_chain(columns);
    const Op& join = joins_.members.emplace_back(join_of(member, g_.blocks * groups));
    for (std::size_t i = 0; i < join.inputs.size(); ++i) {
      join_slots_.push_back(slots_[member.first_argument + i]);
      if (!member.row_axis(i)) continue;
      join_slots_.back() = recipe_.reserve(element_count(join.shape) * int64_t{sizeof(float)});
      const std::string partials = call_.pass_pointer("float", join_slots_.back());
      const std::size_t sums = member.first_argument + i;
      std::string& before = g_.loops ? call_.prelude : call_.body;
      std::string& after = g_.loops ? ending_ : call_.body;
      if (multiplies) {
        before += text("{} sums{}{{}};\n", part_type(op.inputs[0].dtype, padded_in_chain(op.shape[0]), columns), sums);
        call_.body += text(
            "if (sums{0}.exists()) sums{0}.add_product<{1}>(t{2}.across(sums{0}.first_row()), "
            "t{3}.across(sums{0}.first_column()));\n",
            sums, g_.tile_rows, tile_of(member, 0), tile_of(member, 1));
        after += text("sums{}.store({}, {}, {});\n", sums, partials, op.shape[0], columns);
      } else {
        before += text("ColumnSums<{}, {}> sums{}{{}};\n", padded_in_chain(columns), g_.threads, sums);
        call_.body += text("sums{}.add(t{});\n", sums, tile_of(member, i));
        after += text("sums{}.store({}, {});\n", sums, partials, columns);
      }
    }
    const Slots outputs = slots_.subspan(member.first_argument + op.inputs.size(), op.outputs.size());
    join_slots_.insert(join_slots_.end(), outputs.begin(), outputs.end());
  }

  Recipe& recipe_;
  const ChainGeometry& g_;
  Slots slots_;
  Call call_;
  std::vector<int> fetched_;
  std::string ending_;  ///< Runs after a block's last tile.
  Op joins_;
  std::vector<Slot> join_slots_;
};

}  // namespace

void add_chain(Recipe& recipe, const Op& op, Slots slots) {
  for (const Op& member : op.members) {
    if (member.program && recipe.refusal.empty()) recipe.refusal = program_refusal(member);
  }
  const ChainGeometry geometry(op, slots, recipe.card);
  if (recipe.refusal.empty()) recipe.refusal = geometry.refusal;
  if (recipe.refusal.empty()) ChainWriter(recipe, geometry, slots).add_calls();
}

}  // namespace tenon::detail::cuda
