// Chooses how a program runs, and shares its tiles among threads.

#include "kernels/cpu/map/program_kernel.hpp"

#include "core/fail.hpp"
#include "kernels/cpu/gemm/matrix_stack.hpp"
#include "kernels/cpu/map/copy_kernel.hpp"
#include "kernels/cpu/map/prefetching.hpp"
#include "kernels/cpu/map/scattering_map.hpp"
#include "kernels/cpu/map/softmax_kernel.hpp"
#include "kernels/cpu/map/tile_worker.hpp"
#include "kernels/cpu/map/translations.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using Kind = TileStep::Kind;

int64_t passes_over_a_tile(const TileSweep& sweep) {
  int64_t passes = 1;
  for (const TileStep& step : sweep.body) passes += 1 + std::ssize(step.links) / 2;
  return passes;
}

class ProgramKernel final : public Kernel {
 public:
  explicit ProgramKernel(TiledProgram program) : program_(std::move(program)) {
    for (const TileSweep& sweep : program_.code->sweeps) group_cost_ += cost_of(sweep);
    operations = tiling().row_groups * group_cost_;
  }

  std::size_t workspace_bytes() const {
    return tiling().parts == 1 ? 0 : program_.partial_at(tiling().row_groups, 0, 0) * sizeof(Word);
  }

  void run(const Word* arguments, void* workspace) const override {
    if (tiling().parts == 1) {
      return share(arguments, tiling().row_groups, group_cost_,
                   [](TileWorker& worker, int64_t group) { worker.run_group(group); });
    }
    auto* partials = static_cast<Word*>(workspace);
    const int64_t groups = tiling().row_groups;
    for (const TileSweep& sweep : program_.code->sweeps) {
      share(arguments, groups * tiling().parts, cost_of(sweep) / tiling().parts,
            [&](TileWorker& worker, int64_t item) { worker.run_part(sweep, item % groups, item / groups, partials); });
      if (sweep.totals.empty() && program_.code->finish.empty()) continue;
      share(arguments, groups, 4 * program_.partial_at(1, 0, 0),
            [&](TileWorker& worker, int64_t group) { worker.join_parts(sweep, group, partials); });
    }
  }

 private:
  const Tiling& tiling() const { return program_.tiling; }

  /// For one row group.
  int64_t cost_of(const TileSweep& sweep) const {
    return passes_over_a_tile(sweep) * tiling().rows * tiling().columns * std::max<int64_t>(tiling().sweep_tiles, 1);
  }

  /// Not inlined, so that the stack holds one worker at a time.
  template <class Work>
  [[gnu::noinline]] void share(const Word* arguments, int64_t count, int64_t cost, const Work& work) const {
    parallel_for(count, cost, [&](int64_t begin, int64_t end) {
      TileWorker worker(program_, arguments);
      for (int64_t item = begin; item < end; ++item) work(worker, item);
    });
  }

  TiledProgram program_;
  int64_t group_cost_ = 0;
};

/// One opcode over contiguous operands needs no tiles.
class DirectKernel final : public Kernel {
 public:
  DirectKernel(const TileStep& compute, const std::array<int, 3>& operands, int64_t count)
      : compute_(compute), operands_(operands), count_(count) {
    operations = operations_each * count;
  }

  static std::shared_ptr<Kernel> match(const LoopNest& nest, const TileCode& code) {
    if (nest.rows.count() != 1 || nest.columns.sizes.size() != 1 || code.sweeps.size() != 1) return nullptr;
    const std::vector<TileStep>& body = code.sweeps[0].body;
    const bool dense = std::ranges::all_of(nest.columns.strides, [](const Strides& steps) { return steps[0] == 1; });
    if (!dense || !code.setup.empty() || !code.finish.empty() || body.size() < 3) return nullptr;
    const TileStep& compute = body[body.size() - 2];
    if (compute.kind != Kind::Compute || !compute.in_place) return nullptr;
    if (nest.columns.count() * compute.element_bytes >= least_streamed_bytes) return nullptr;
    std::array<int, 3> operands{};
    for (const TileStep& load : std::span(body).first(body.size() - 2)) {
      if (load.kind != Kind::Load || !load.in_place || load.element_bytes != compute.element_bytes) return nullptr;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (compute.args[i] == load.target) operands[i] = load.operand;
      }
    }
    return std::make_shared<DirectKernel>(compute, operands, nest.columns.count());
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    constexpr int64_t run = 64;  // Threads start on whole cache lines.
    parallel_for(ceil_div(count_, run), operations_each * run, [&](int64_t begin, int64_t end) {
      const auto at = [&](int operand) { return arguments[operand].pointer() + begin * run * compute_.element_bytes; };
      compute_.map(at(compute_.operand), at(operands_[0]), at(operands_[1]), at(operands_[2]),
                   std::min(end * run, count_) - begin * run);
    });
  }

 private:
  static constexpr int64_t operations_each = 4;

  TileStep compute_;
  std::array<int, 3> operands_;
  int64_t count_;
};

class TiledBlockMap final : public BlockMap {
 public:
  TiledBlockMap(const Op& op, TiledProgram program) : program_(std::move(program)), stack_(op) {
    operations_each = passes_over_a_tile(program_.code->sweeps[0]);
    placements_.reserve(argument_count(op));
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      const Operand& x = operand_at(op, i);
      const int64_t unit = advanced({}, x, 1).integer;
      const int64_t row_step = x.strides[x.strides.size() - 2];
      const bool is_matrix = x.source == Source::Memory && !x.table && x.strides.back() == 1 && row_step != 0;
      const bool is_large = is_matrix && reach(x.shape, x.strides).size() * unit >= FetchList::least_operand_bytes;
      placements_.push_back({unit, row_step, x.strides.back(), is_large});
    }
  }

  void run(const Word* arguments, int64_t matrix, const Rectangle& block, const void* first,
           int64_t row_step) const override {
    std::array<Word, max_operands> moved;
    moved[0] = Word::of(first);
    for (std::size_t i = 1; i < placements_.size(); ++i) moved[i] = corner(arguments, i, matrix, block);
    TileWorker(program_, moved.data()).run_block(block.rows, block.columns, row_step);
  }

  void list_memory(const Word* arguments, int64_t matrix, const Rectangle& block, FetchList& list) const override {
    for (std::size_t i = 1; i < placements_.size(); ++i) {
      const auto [unit, row_step, column_step, is_large] = placements_[i];
      if (is_large)
        list.add(corner(arguments, i, matrix, block).integer, block.columns * unit, block.rows, row_step * unit);
    }
  }

 private:
  /// Of an operand.
  struct Placement {
    int64_t unit;  ///< What its argument grows by for an element.
    int64_t row_step;
    int64_t column_step;
    bool is_large;  ///< A matrix that is worth fetching.
  };

  Word corner(const Word* arguments, std::size_t position, int64_t matrix, const Rectangle& block) const {
    const Placement& x = placements_[position];
    const int64_t start = stack_.start(position, matrix);
    return {arguments[position].integer + (start + block.row * x.row_step + block.column * x.column_step) * x.unit};
  }

  std::vector<Placement> placements_;
  TiledProgram program_;
  MatrixStack stack_;
};

Loops loop_over(const Op& op, std::size_t axis) {
  Loops loop{{op.shape[axis]}, {}};
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    loop.strides.push_back({op.shape[axis] > 1 ? operand_at(op, i).strides[axis] : 0});
  }
  return loop;
}

/// Rows that are shorter than a vector, and lie along memory in no operand, are better laid side by side in its lanes.
bool has_scattered_short_rows(const LoopNest& nest) {
  for (std::size_t i = 0; i < nest.rows.strides.size(); ++i) {
    if (nest.columns.strides[i].back() == 1 && nest.rows.strides[i].back() == nest.columns.sizes.back()) return false;
  }
  const Shape& loops = nest.rows.sizes;
  return nest.columns.sizes.back() < 16 && loops.back() * (loops.size() > 1 ? loops[loops.size() - 2] : 1) >= 16;
}

/// As in a sum over a bag of embeddings, where each column is a line of the table.
bool gathers_lines_of_rows(const Op& op, const LoopNest& nest) {
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i].table && nest.rows.strides[i].back() == 1 && !nest.columns.moves(i))
      return nest.rows.sizes.back() >= 8;
  }
  return false;
}

bool has_row_work(const Op& op) {
  constexpr std::ptrdiff_t several = 5;
  return op.kind == OpKind::Rows ||
         (op.kind == OpKind::Reduce && std::ranges::count(reduction_depths(*op.program), 1) >= several);
}

/// Side by side, short rows need no shuffles to fold their elements or to repeat their totals. That repays transposing
/// each operand only if they do so several times.
bool gains_by_transposing(const Op& op, const LoopNest& nest) {
  const int64_t length = nest.columns.sizes.back();
  if (nest.columns.sizes.size() > 1 || length > 16 || nest.rows.sizes.back() < 64) return false;
  std::ptrdiff_t shuffles = std::ranges::count_if(op.program->code, backend::is_reduction, &Instruction::opcode);
  shuffles += op.kind == OpKind::Rows ? reduction_depth(*op.program) : 0;
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    const Operand& operand = operand_at(op, i);
    if (operand.table || operand.source == Source::Position) return false;
    if (!nest.rows.moves(i) || !nest.columns.moves(i)) continue;
    if (operand.dtype != float32 && operand.dtype != float64) return false;
    --shuffles;
  }
  return shuffles > 0;
}

/// Without a kernel if a tile has no room for the rows of a fold.
Prepared prepare_tiles(const Op& op, LoopNest nest, const RowFold& fold, int64_t interleaved) {
  // Later sweeps compute values again only if those of a row group would not stay in the cache that plans count on.
  constexpr int64_t most_carried_bytes = backend::Speeds{}.row_cache_bytes;
  const Extents extents = op.kind == OpKind::Map ? Extents::Map : Extents::Rows;
  TileForm form = tile_form(nest, extents, has_row_work(op));
  for (const bool keep_elements : {true, false}) {
    std::shared_ptr<const TileCode> code = translated(op, nest, keep_elements, form);
    if (auto direct = DirectKernel::match(nest, *code)) return {.kernel = std::move(direct)};
    Tiling tiling(nest, *code, extents, fold);
    // A long program leaves its tiles too little room.
    if (code->takes_softmax && tiling.sweep_tiles > 1) {
      form.holds_rows = false;
      code = translated(op, nest, keep_elements, form);
      tiling = Tiling(nest, *code, extents, fold);
    }
    const auto carried_bytes = [&] { return tiling.carried_bytes * tiling.sweep_tiles; };
    // Fewer rows side by side are quicker than computing again.
    if (nest.rows_adjacent && carried_bytes() > most_carried_bytes) {
      const int64_t band = tiling.rows * most_carried_bytes / carried_bytes() * 7 / 8;
      if (band >= 32) tiling = Tiling(nest, *code, extents, fold, band);
    }
    if (carried_bytes() > (tiling.parts == 1 ? most_carried_bytes : 0)) continue;
    if (tiling.rows % fold.size != 0) break;
    if (tiling.planes == 1) tiling.interleaved = interleaved;
    const auto kernel =
        std::make_shared<ProgramKernel>(TiledProgram(op, std::move(nest), std::move(code), std::move(tiling), 0));
    return {kernel, kernel->workspace_bytes()};
  }
  return {};
}

}  // namespace

std::string refusal_of_program(const Op& op) {
  if (contains(*op.program, Opcode::Put) || contains(*op.program, Opcode::PutAdd)) return "its threads cannot scatter";
  return argument_count(op) > max_operands ? text("more than {} operands", max_operands) : program_refusal(op);
}

Prepared prepare_program(const Op& op) {
  if (contains(*op.program, Opcode::PutAdd)) return prepare_scattering_map(op);
  if (std::string reason = refusal_of_program(op); !reason.empty()) return {.refusal = std::move(reason)};
  // A reduction reads more than it writes.
  LoopNest nest(op, op.kind == OpKind::Reduce);
  if (Prepared softmax = prepare_softmax(op, nest); softmax.kernel) return softmax;
  if (op.kind == OpKind::Map) {
    nest.columns = nest.rows.split_innermost();
    if (Prepared copy = prepare_copy(op, nest); copy.kernel) return copy;
  } else if (nest.rows.sizes.size() > 1 || nest.columns.sizes.size() > 1) {
    for (const auto fold_loop : {fold_short_loop, fold_short_columns}) {
      LoopNest folded = nest;
      const RowFold fold = fold_loop(op, folded);
      Prepared prepared = fold.size > 1 ? prepare_tiles(op, std::move(folded), fold, 1) : Prepared();
      if (prepared.kernel) return prepared;
    }
  }
  face_crossed_operand(nest);
  const int64_t interleaved = lengthen_rows(nest);
  if (op.kind != OpKind::Map &&
      (has_scattered_short_rows(nest) || gathers_lines_of_rows(op, nest) || gains_by_transposing(op, nest)))
    nest.rows_adjacent = true;
  return prepare_tiles(op, std::move(nest), {}, interleaved);
}

std::unique_ptr<BlockMap> prepare_block_map(const Op& op) {
  LoopNest nest(op);
  nest.rows = loop_over(op, op.shape.size() - 2);
  nest.columns = loop_over(op, op.shape.size() - 1);
  std::shared_ptr<const TileCode> code = translated(op, nest, true, tile_form(nest, Extents::Block, false));
  Tiling tiling(nest, *code, Extents::Block);
  return std::make_unique<TiledBlockMap>(op, TiledProgram(op, std::move(nest), std::move(code), std::move(tiling), 1));
}

}  // namespace tenon::detail::cpu
