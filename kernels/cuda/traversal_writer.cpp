// Writes the kernel of a map, a reduction or a program over rows, for the geometry that suits it.

#include "core/fail.hpp"
#include "kernels/cuda/program_writer.hpp"
#include "kernels/cuda/traversal.hpp"

#include <algorithm>
#include <utility>

namespace tenon::detail::cuda {
namespace {

using std::int64_t;

std::string_view fold_name(Opcode opcode) {
  if (opcode == Opcode::ReduceSum) return "Sum";
  if (opcode == Opcode::ReduceProd) return "Prod";
  return opcode == Opcode::ReduceMin ? "Min" : "Max";
}

class TraversalWriter {
 public:
  TraversalWriter(Recipe& recipe, const Op& op, const TraversalGeometry& geometry)
      : recipe_(recipe), op_(op), geometry_(geometry), schedule_(geometry.schedule) {}

  void add_calls(Slots slots, std::string_view last_shift) {
    TraversalPlan plan = geometry_.plan;
    call_.name = geometry_.mode == Mode::Flat ? "tenon_map" : "tenon_rows";
    call_.header = "traversal.cuh";
    call_.threads = geometry_.threads();
    call_.resident_blocks = geometry_.resident_blocks;
    call_.shared_bytes = geometry_.shared_bytes;
    call_.blocks = geometry_.groups(plan.lane_bits) * plan.parts;
    call_.cluster_blocks = std::max(geometry_.holders(), 1);
    call_.course = geometry_.course;
    pass_traversal();
    const std::string row_caches = row_cache_text();
    std::vector<Place> places = pass_places(slots);
    places.back().word += last_shift;
    pass_further_words();
    if (geometry_.summed.empty()) {
      if (geometry_.course == Course::Either) {
        call_.prelude = text("block = abs(int({}) - int(block));\n",
                             call_.pass({.kind = Slot::Kind::FirstBlock, .shift = call_.blocks - 1}));
      }
      call_.prelude += traversal_text() + row_caches + prefetch_text(places);
    } else {
      turns_ = call_.pass(std::exchange(call_.blocks, geometry_.summing_blocks));
      call_.prelude += row_caches;
      for (const std::size_t operand : geometry_.summed) call_.prelude += text("s{}.clear(slots);\n", operand);
      row_prefetches_ = row_prefetch_text(places);
    }
    ProgramWriter writer(call_, op_, schedule_, std::move(places), geometry_.width, geometry_.row_width());
    std::string own_places;
    for (const Place& place : interleaved_) own_places += place.word + place.offset + ';';
    for (const Place& place : mirrored_) own_places += place.word + place.offset + ';' + place.step + ';';
    writer.write_once([&] { turns_.empty() ? write_rows(writer) : write_rows_in_turn(writer); }, traversal_type_,
                      traversal_arguments_, rounds_, plain_rounds_, row_prefetches_, turns_, tile_,
                      geometry_.tile.value_or(TilePlan{}).line_bits, geometry_.mirrored, geometry_.interleaved,
                      geometry_.row_length, own_places, geometry_.staging, geometry_.ring_depth,
                      geometry_.has_short_sums, geometry_.joins_apart);
    if (plan.stage != Stage::Split) return recipe_.calls.push_back(std::move(call_));
    recipe_.calls.push_back(call_);
    if (geometry_.joins_apart) return add_join(recipe_, op_, geometry_, slots, partial_slots_);
    plan.stage = Stage::Join;
    call_.course = Course::Brief;
    plan.lane_bits = geometry_.join_lane_bits;
    call_.overwrite(0, plan);
    call_.blocks = geometry_.groups(plan.lane_bits);
    recipe_.calls.push_back(std::move(call_));
  }

 private:
  void pass_traversal() {
    constexpr std::array mode_names{"Flat", "Along", "Across"};
    const LoopNest& nest = geometry_.nest;
    // A norm keeps its width, so the kernel of its backward can be unrolled for it.
    const int64_t lane_bits = geometry_.summed.empty() ? -1 : geometry_.plan.lane_bits;
    traversal_type_ =
        text("Traversal<Mode::{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}>",
             mode_names.at(static_cast<int>(geometry_.mode)), geometry_.width, geometry_.spread,
             geometry_.all_packs_full, geometry_.peels, nest.rows.sizes.size(), nest.columns.sizes.size(),
             geometry_.thread_bits, geometry_.holders(), geometry_.has_small_offsets ? "int" : "i64", lane_bits);
    traversal_arguments_ = call_.pass_plan("TraversalPlan", geometry_.plan);
    for (const Loops* loops : {&nest.rows, &nest.columns})
      traversal_arguments_ += ", " + call_.pass_sizes(loops->sizes);
    if (geometry_.counts_rounds) rounds_ = call_.pass(geometry_.full_rounds());
    if (geometry_.plain_rounds) plain_rounds_ = text("min(rounds, int({}))", call_.pass(*geometry_.plain_rounds));
  }

  /// Defines `traversal` and its `rounds` for the rows of `block`, each with `prefix` before its name.
  std::string traversal_text(std::string_view block = "block", std::string_view prefix = {}) const {
    std::string code = text("const {} {}traversal({}, {});\n", traversal_type_, prefix, traversal_arguments_, block);
    if (!rounds_.empty()) code += text("const int {0}rounds = {0}traversal.rounds({1});\n", prefix, rounds_);
    return code;
  }

  /// Of the inputs that have a number for each row.
  std::string row_prefetch_text(const std::vector<Place>& places) const {
    std::string code;
    for (std::size_t i = 0; i < op_.inputs.size(); ++i) {
      const Operand& input = op_.inputs[i];
      if (input.source == Source::Memory && !input.table && geometry_.nest.rows.moves(i) &&
          !geometry_.nest.columns.moves(i))
        code += text("prefetch(pointer<{}>({}){});\n", stored_type(input.dtype), places[i].word, places[i].offset);
    }
    return code;
  }

  std::string row_cache_text() {
    if (geometry_.cached.empty()) return {};
    std::string code = geometry_.summed.empty() ? "" : text("constexpr int slots = {};\n", geometry_.slots);
    int64_t earlier_bytes = 0;
    for (const std::vector<std::size_t>* operands : {&geometry_.cached, &geometry_.summed}) {
      for (const std::size_t operand : *operands) {
        const DType dtype = operand_at(op_, operand).dtype;
        code += text("const RowCache<{}, {}, {}> s{}({});\n", stored_type(dtype), geometry_.width,
                     geometry_.round_bytes, operand, earlier_bytes);
        earlier_bytes += static_cast<int64_t>(element_size(dtype)) * geometry_.width * geometry_.threads();
      }
    }
    return code;
  }

  /// Of each thread's first pack.
  std::string prefetch_text(const std::vector<Place>& places) const {
    std::string code;
    for (const std::size_t i : geometry_.prefetched) {
      code +=
          text("prefetch(pointer<{}>({}){});\n", stored_type(op_.inputs[i].dtype), places[i].word, places[i].offset);
    }
    return code.empty() ? code
                        : text(
                              "if (traversal.first < traversal.end) {{\nconst auto column = "
                              "traversal.column(traversal.first);\n{}}}\n",
                              code);
  }

  std::vector<Place> pass_places(Slots slots) {
    std::vector<Place> places(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const int64_t stride = geometry_.packed().strides[i].back();
      places[i].is_aligned = std::ranges::count(geometry_.aligned, i) > 0;
      if (places[i].is_aligned) {
        const auto bytes = static_cast<int64_t>(element_size(operand_at(op_, i).dtype)) * geometry_.width;
        call_.alignments.push_back({call_.words.size(), std::min<int64_t>(bytes, 16)});
      }
      places[i].word = call_.pass(slots[i]);
      std::string terms =
          call_.pass_offset("traversal.row", geometry_.nest.rows.strides[i], geometry_.has_small_offsets);
      terms += call_.pass_offset("column", geometry_.nest.columns.strides[i], geometry_.has_small_offsets);
      // Added one by one to an address, each term would be widened.
      places[i].offset = terms.empty() ? terms : " + (" + terms + ')';
      places[i].step = stride == 1 ? std::to_string(geometry_.spread) : pass_step(call_, stride * geometry_.spread);
    }
    for (const std::size_t operand : geometry_.cached) places[operand].is_cached = true;
    for (const std::size_t operand : geometry_.summed) {
      places[operand].is_cached = true;
      places[operand].offset += text(" + block * {}", call_.pass(reduced_count(op_.shape, op_.reduced_axes)));
    }
    for (const std::size_t operand : geometry_.mirrored) mirrored_.push_back(std::exchange(places[operand], {}));
    for (const std::size_t first : geometry_.interleaved) {
      interleaved_.push_back(places[first]);
      std::fill_n(&places[first], geometry_.row_length, Place{});
    }
    return places;
  }

  void pass_further_words() {
    const TraversalPlan& plan = geometry_.plan;
    if (geometry_.tile) tile_ = call_.pass_plan("TilePlan", *geometry_.tile);
    if (!schedule_.splittable()) return;
    int64_t count = plan.stage == Stage::Split ? plan.parts * plan.rows * geometry_.row_width() : 0;
    std::string own_row;
    if (geometry_.joins_apart) {
      Strides strides = partial_strides(geometry_);
      strides.pop_back();
      count = plan.rows * geometry_.row_width() * strides.back();
      own_row = call_.pass_offset("traversal.row", strides);
      own_row += ", " + call_.pass(strides.back());
    }
    for (const int value : schedule_.sweeps[0].reductions) {
      const DType type = schedule_.program.code[value].type;
      partial_slots_.push_back(recipe_.reserve(count * static_cast<int64_t>(element_size(type))));
      partials_[value] = ", " + call_.pass_pointer(held_type(type), partial_slots_.back()) + own_row;
    }
  }

  /// A block fetches its next rows as it frees their slots. It leaves its column sums as one row of the summed
  /// operands.
  void write_rows_in_turn(ProgramWriter& writer) {
    std::string& body = call_.body;
    body += "{\n" + traversal_text();
    write_row_fetch(writer);
    body += text("}}\nfor (; block < {}; block += gridDim.x) {{\n", turns_) + traversal_text();
    body += traversal_text("block + gridDim.x", "next_");
    body += text("{{\nconst auto& traversal = next_traversal;\n{}}}\n", row_prefetches_);
    write_rows(writer);
    body += "}\n";
    body += "block = blockIdx.x;\n" + traversal_text();
    for (const std::size_t operand : geometry_.summed) {
      body += text("s{}.add_up_rows(slots, traversal.stride);\n", operand);
    }
    body += "if (!traversal.is_first_row()) return;\n";
    open_loop(writer);
    writer.store_sums("traversal.elements_held(column)");
    body += "}\n";
  }

  /// `write_round` takes the number of elements in a pack.
  template <class Write>
  void write_plain_rounds(int unrolled, const Write& write_round) {
    if (plain_rounds_.empty()) return;
    call_.body += text("#pragma unroll {}\nfor (int round = 0; round < {}; ++round) {{\n", unrolled, plain_rounds_);
    call_.body += "const auto column = traversal.plain_column_in(round);\nconst int slot = round;\n";
    write_round(std::to_string(geometry_.width));
    call_.body += "}\n";
  }

  /// Opens the loop over the rounds that are not plain.
  std::string other_rounds(int unrolled) const {
    return text("#pragma unroll {}\nfor (int round = {}; round < rounds; ++round) {{\n", unrolled,
                plain_rounds_.empty() ? "0" : plain_rounds_);
  }

  void write_row_fetch(ProgramWriter& writer) {
    write_plain_rounds(loads_ahead(), [&](std::string_view count) { writer.fetch(geometry_.cached, count); });
    call_.body += other_rounds(plain_rounds_.empty() ? loads_ahead() : 1);
    write_fetch(writer, "round", "round");
    call_.body += "}\ncommit_copies();\n";
  }

  void write_rows(ProgramWriter& writer) {
    if (geometry_.staging == Staging::Row && turns_.empty()) write_row_fetch(writer);
    writer.write({Level::Uniform, schedule_.uniform_code}, "1");
    for (const Sweep& sweep : schedule_.sweeps) write_sweep(writer, sweep);
    if (geometry_.joins_apart || (schedule_.final_code.empty() && schedule_.row_outputs.empty())) return;
    // An output may be an input that other lanes read; combining totals is otherwise the barrier.
    if (!geometry_.reduces()) call_.body += "__syncthreads();\n";
    call_.body += "if (traversal.leads() && !traversal.is_partial()) {\n";
    writer.write({Level::Row, schedule_.final_code, schedule_.row_outputs}, "traversal.rows_held()");
    call_.body += "}\n";
  }

  /// Spread packs cannot load in the background, so several rounds load together.
  int loads_ahead() const { return geometry_.spread > 1 ? 4 : 1; }

  void write_fetch(ProgramWriter& writer, std::string_view round, std::string_view slot) {
    call_.body += text("const auto column = traversal.column_in({});\nconst int slot = {};\n", round, slot);
    writer.fetch(geometry_.cached, "traversal.elements_held(column)");
  }

  /// Defines the packs of the mirrored operands, each loaded by the thread's mirror image.
  void load_mirrored() {
    if (mirrored_.empty()) return;
    std::string loads;
    std::string exchanges;
    for (auto place = mirrored_.begin(); const std::size_t operand : geometry_.mirrored) {
      const std::string_view type = stored_type(op_.inputs[operand].dtype);
      call_.body += text("Pack<{}, {}> m{}{{}};\n", type, geometry_.width, operand);
      loads += text("m{}.load(pointer<{}>({}){}, {}, traversal.elements_held(column));\n", operand, type, place->word,
                    place->offset, place->step);
      exchanges += text("exchange_with_mirror<{}>(m{});\n", geometry_.tile->line_bits, operand);
      ++place;
    }
    call_.body += text(
        "if (const auto column = traversal.column(mirror<{3}>(number), {0}); traversal.holds(column, {0})) "
        "{{\n{1}}}\n{2}",
        tile_, loads, exchanges, geometry_.tile->line_bits);
  }

  /// The statements that go before and after a round, for the interleaved outputs.
  std::pair<std::string, std::string> interleaved_text() const {
    std::string packs;
    std::string stores;
    for (auto place = interleaved_.begin(); const std::size_t first : geometry_.interleaved) {
      const std::string_view type = stored_type(operand_at(op_, first).dtype);
      std::string values;
      for (int64_t column = 0; column < geometry_.row_length; ++column) {
        packs += text("Pack<{}, 1> m{};\n", type, first + column);
        values += text("m{}.at[0], ", first + column);
      }
      stores +=
          text("store_rows_of_warp<{0}, {1}, {5}>(pointer<{0}>({2}){3}, {{{{{4}}}}}, traversal.end - number);\n", type,
               geometry_.row_length, place->word, place->offset, values, geometry_.shared_bytes / block_threads);
      ++place;
    }
    return {packs, stores};
  }

  /// Defines `column`, and `slot` if there is a row cache.
  void open_loop(ProgramWriter& writer) {
    std::string& body = call_.body;
    if (!geometry_.counts_rounds) {
      body +=
          "#pragma unroll 1\nfor (auto number = traversal.first; number < traversal.end; number += traversal.stride) "
          "{\n";
      if (geometry_.tile) {
        load_mirrored();
        body +=
            text("const auto column = traversal.column(number, {0});\nif (!traversal.holds(column, {0})) continue;\n",
                 tile_);
      } else {
        body += "const auto column = traversal.column(number);\n";
      }
      return;
    }
    if (geometry_.staging == Staging::Ring) {
      const int ahead = geometry_.ring_depth - 1;
      body +=
          text("#pragma unroll 1\nfor (int round = -{0}; round < rounds; ++round) {{\nif (round + {0} < rounds) {{\n",
               ahead);
      write_fetch(writer, text("round + {}", ahead), text("u32(round + {}) % {}", ahead, ahead + 1));
      body += text("}}\ncommit_copies();\nif (round < 0) continue;\nawait_copies<{}>();\n", ahead);
      body += text("const int slot = u32(round) % {};\n", ahead + 1);
    } else if (geometry_.staging == Staging::Row) {
      body += geometry_.summed.empty() ? other_rounds(1)
                                       : "if (rounds > 0)\n#pragma unroll\nfor (int round = 0; round < slots; ++round) "
                                         "{\nif (round + 1 == slots && round == rounds) break;\n";
      body += "const int slot = round;\n";
    } else {
      body += other_rounds(loads_ahead());
    }
    body += "const auto column = traversal.column_in(round);\n";
  }

  void write_sweep(ProgramWriter& writer, const Sweep& sweep) {
    const std::vector<Instruction>& code = schedule_.program.code;
    writer.write({Level::Row, sweep.row_code}, "traversal.rows_held()");
    for (const int value : sweep.reductions) {
      const std::string_view type = held_type(code[value].type);
      call_.body += text("Totals<{}<{}>, {}{}> totals{};\n", fold_name(code[value].opcode), type, geometry_.row_width(),
                         geometry_.has_short_sums ? text(", {}", type) : "", value);
    }
    Stretch elements{Level::Element, sweep.element_code, {}, sweep.reductions};
    if (sweep.stores) elements.outputs = schedule_.element_outputs;
    if (geometry_.staging == Staging::Row) call_.body += "await_copies<0>();\n";
    write_plain_rounds(1, [&](std::string_view count) { writer.write(elements, count); });
    open_loop(writer);
    const auto [packs, stores] = interleaved_text();
    call_.body += packs;
    writer.write(elements, "traversal.elements_held(column)");
    call_.body += stores;
    const bool fetches_next = sweep.stores && !turns_.empty();
    if (fetches_next) {
      call_.body +=
          "if (round + 1 < slots ? next_rounds > 0 : round < next_rounds) {\nconst auto& traversal = next_traversal;\n";
      write_fetch(writer, "round", "round");
      call_.body += "}\n";
    }
    call_.body += fetches_next ? "}\ncommit_copies();\n" : "}\n";

    for (const int value : sweep.reductions) {
      writer.declare(value);
      call_.body += text("traversal.{2}(totals{0}, v{0}{1});\n", value, partials_[value],
                         geometry_.joins_apart ? "hand_over" : "combine");
    }
  }

  Recipe& recipe_;
  const Op& op_;
  const TraversalGeometry& geometry_;
  const Schedule& schedule_;
  Call call_;
  std::vector<Place> mirrored_;
  std::vector<Place> interleaved_;
  std::string tile_;
  std::string turns_;
  std::string traversal_type_;
  std::string traversal_arguments_;
  std::string rounds_;
  std::string plain_rounds_;
  std::string row_prefetches_;
  std::vector<Slot> partial_slots_;
  std::map<int, std::string> partials_;  ///< By reduction: a further argument of `combine`.
};

}  // namespace

void add_traversal(Recipe& recipe, const Op& op, const TraversalGeometry& geometry, Slots slots,
                   std::string_view last_shift) {
  TraversalWriter(recipe, op, geometry).add_calls(slots, last_shift);
}

}  // namespace tenon::detail::cuda
