// Each thread owns a range of the table's rows, and computes the terms for those a block at a time, in their order.

#include "kernels/cpu/map/scattering_map.hpp"

#include "core/fail.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/row_prefetch.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/schedule.hpp"
#include "kernels/ir/tables.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr int64_t most_block_rows = 256;

/// The map that stores the terms of the first `rows` rows densely.
Op terms_of(Op op, int64_t rows) {
  Program program = *op.program;
  const Instruction put = std::exchange(program.code[program.outputs[0]], {Opcode::Constant, bool_});
  program.outputs = {put.args[0]};
  ProgramBuilder builder;
  op.program = builder.finish(builder.splice(program));
  op.shape[0] = rows;
  for (Operand& input : op.inputs) input.shape = op.shape;
  op.outputs = {{Source::Memory, op.outputs[0].dtype, op.shape, contiguous_strides(op.shape)}};
  return op;
}

/// The same for rows among `all_rows` whose numbers are in one more input.
Op for_listed_rows(Op map, int64_t all_rows, Word name) {
  ProgramBuilder builder;
  const int row = builder.input(map.inputs.size(), int64);
  std::vector<int> values;
  for (Operand& input : map.inputs) {
    const DType type = backend::register_type(input.dtype);
    int value = builder.input(values.size(), type);
    const int64_t step = std::exchange(input.strides[0], 0);
    if (step != 0 && input.source == Source::Position) {
      const int offset = builder.add({Opcode::Mul, int64, {row, builder.constant(step, int64)}});
      value = builder.add({Opcode::Add, int64, {value, offset}});
    } else if (step != 0) {
      input.table = {all_rows, step};
      value = builder.add({Opcode::Take, type, {value, row}, name});
    }
    values.push_back(value);
  }
  map.program = builder.finish(builder.splice(*map.program, values));
  Strides steps{1};
  while (steps.size() < map.shape.size()) steps.push_back(0);
  map.inputs.push_back({Source::Memory, int64, map.shape, steps});
  return map;
}

/// A row of an operand, or one number of it, for each row of terms.
struct RowSource {
  std::size_t operand;
  std::optional<std::size_t> index;  ///< The input that chooses the rows of a table.
  int64_t count;                     ///< Of its rows.
  int64_t step;                      ///< In bytes.
  int64_t bytes;                     ///< Of a row.
};

std::optional<RowSource> rows_of_operand(const Op& op, std::size_t operand, std::optional<std::size_t> index) {
  const Operand& x = operand_at(op, operand);
  if (x.source != Source::Memory || x.table.has_value() != index.has_value()) return {};
  if (index && !has_index_for_each_row(op, op.inputs[*index])) return {};
  const bool is_dense = has_dense_rows(op, x);
  if (!is_dense && !is_same_along_rows(op, x)) return {};
  const auto [count, step] = x.table.value_or(backend::TableAxis{op.shape[0], x.strides[0]});
  const auto size = static_cast<int64_t>(element_size(x.dtype));
  return RowSource{operand, index, count, step * size, (is_dense ? element_count(op.shape) / op.shape[0] : 1) * size};
}

/// If the value is only read, or only taken from a table.
std::optional<RowSource> rows_of_value(const Op& op, const Instruction& value) {
  if (value.opcode == Opcode::Input) return rows_of_operand(op, operand_of(value), std::nullopt);
  const std::vector<Instruction>& code = op.program->code;
  if (value.opcode != Opcode::Take || code[value.args[1]].opcode != Opcode::Input) return {};
  return rows_of_operand(op, operand_of(code[value.args[0]]), operand_of(code[value.args[1]]));
}

class ScatteringMap final : public Kernel {
 public:
  ScatteringMap(const Op& op, const Instruction& put)
      : op_(op),
        name_(put.immediate.pointer<const char>()),
        sums_(rows_of_operand(op, op.inputs.size(), operand_of(op.program->code[put.args[1]])).value_or(RowSource{})),
        width_(element_count(op.shape) / op.shape[0]),
        block_rows_(std::clamp<int64_t>((16 << 10) / sums_.bytes, 1, std::min(most_block_rows, op.shape[0]))),
        add_(vector_loops().map({Opcode::Add, put.type}, put.type)) {
    const auto fetch_if_large = [&](const std::optional<RowSource>& rows) {
      if (rows && rows->bytes >= 64 && rows->count * rows->step > least_unreached_table) fetched_.push_back(*rows);
    };
    fetch_if_large(sums_);
    for (const Instruction& value : op.program->code) fetch_if_large(rows_of_value(op, value));
    if (find_factors(op.program->code[put.args[0]])) return;
    const Op terms = terms_of(op, block_rows_);
    for_neighbours_ = prepare_program(terms);
    for_listed_ = prepare_program(for_listed_rows(terms, op.shape[0], put.immediate));
  }

  const std::string& refusal() const { return for_neighbours_.kernel ? for_listed_.refusal : for_neighbours_.refusal; }

  void run(const Word* arguments, void* /*workspace*/) const override {
    const int64_t operations = element_count(op_.shape) * std::ssize(op_.program->code) / 2;
    const int64_t ranges = std::min(threads_for(operations), sums_.count);
    share_among(ranges, ranges, [&](int64_t begin, int64_t end) {
      add_range(arguments, {sums_.count * begin / ranges, sums_.count * end / ranges});
    });
  }

 private:
  /// The rows of a smaller one come soon enough without a prefetch.
  static constexpr int64_t least_unreached_table = 4 * least_uncached_table;

  /// Some rows of terms, in ascending order.
  struct Block {
    std::array<int64_t, most_block_rows> rows;
    int64_t count = 0;
  };

  /// Terms that are rows, or products of a row with a row or a number, as in a sparse matmul, need no program.
  bool find_factors(const Instruction& term) {
    const bool multiplies = term.opcode == Opcode::Mul;
    std::vector<RowSource> found;
    for (int i = 0; i < (multiplies ? 2 : 1); ++i) {
      const std::optional<RowSource> rows = rows_of_value(op_, multiplies ? op_.program->code[term.args[i]] : term);
      if (!rows || op_.inputs[rows->operand].dtype != op_.outputs[0].dtype) return false;
      found.push_back(*rows);
    }
    const auto checks = [](const RowSource& rows) { return rows.index.has_value(); };
    if (found.back().bytes > found[0].bytes) std::swap(found[0], found.back());
    if (found[0].bytes != sums_.bytes || term.type != op_.outputs[0].dtype ||
        std::ranges::count_if(op_.program->code, checks_index) != 1 + std::ranges::count_if(found, checks))
      return false;
    if (multiplies) add_ = vector_loops().add_products(term.type, found[1].bytes < sums_.bytes);
    factors_ = std::move(found);
    return true;
  }

  /// From a row of terms to its number in `rows`.
  auto numbers_in(const Word* arguments, const RowSource& rows) const {
    const int64_t* const indices = rows.index ? arguments[*rows.index].pointer<int64_t>() : nullptr;
    return [indices, step = op_.inputs[rows.index.value_or(0)].strides[0]](int64_t row) {
      return indices != nullptr ? indices[row * step] : row;
    };
  }

  /// From a row of terms to its address in `rows`.
  auto addresses_in(const Word* arguments, const RowSource& rows) const {
    return [number_of = numbers_in(arguments, rows), first = arguments[rows.operand].pointer(), rows,
            name = name_](int64_t row) {
      const int64_t number = number_of(row);
      if (number < 0 || number >= rows.count) fail_index(name, number, rows.count);
      return first + number * rows.step;
    };
  }

  /// Fills `block` from the rows at `row` and after it whose indices are `owned`, and gives the row after those.
  int64_t choose(const Word* arguments, const Extent owned, int64_t row, Block& block) const {
    const auto index_of = numbers_in(arguments, sums_);
    const auto [rows, most, size] = std::array{op_.shape[0], block_rows_, sums_.count};
    int64_t count = 0;
    for (; row < rows && count < most; ++row) {
      const int64_t index = index_of(row);
      if (index < 0 || index >= size) fail_index(name_, index, size);
      block.rows[count] = row;
      count += static_cast<int64_t>(index >= owned.begin) & static_cast<int64_t>(index < owned.end);
    }
    block.count = count;
    return row;
  }

  void fetch(const Word* arguments, std::span<const int64_t> rows) const {
    for (const RowSource& source : fetched_) {
      const auto number_of = numbers_in(arguments, source);
      for (const int64_t row : rows)
        prefetch_row(arguments[source.operand].integer, number_of(row), source.step, source.bytes);
    }
  }

  void add_range(const Word* arguments, const Extent owned) const {
    constexpr int64_t rows_between_fetches = 4;
    const bool has_factors = !factors_.empty();
    auto* const terms =
        has_factors ? nullptr : static_cast<std::byte*>(thread_scratch(ScratchUse::Chain, block_rows_ * sums_.bytes));
    const auto sums_of = addresses_in(arguments, sums_);
    const auto first_factor = addresses_in(arguments, has_factors ? factors_[0] : sums_);
    const auto last_factor = addresses_in(arguments, has_factors ? factors_.back() : sums_);
    std::array<Block, 2> blocks;
    Block* now = blocks.data();
    Block* ahead = &blocks[1];
    for (int64_t next = choose(arguments, owned, 0, *now); now->count > 0; std::swap(now, ahead)) {
      if (!has_factors) compute(arguments, *now, terms);
      next = choose(arguments, owned, next, *ahead);
      for (int64_t i = 0; i < now->count; ++i) {
        if (i % rows_between_fetches == 0 && i < ahead->count)
          fetch(arguments, std::span(ahead->rows).subspan(i, std::min(rows_between_fetches, ahead->count - i)));
        const int64_t row = now->rows[i];
        std::byte* const sums = sums_of(row);
        add_(sums, sums, has_factors ? first_factor(row) : terms + i * sums_.bytes,
             factors_.size() > 1 ? last_factor(row) : nullptr, width_);
      }
    }
  }

  void compute(const Word* arguments, Block& block, void* terms) const {
    auto& [rows, count] = block;
    std::array<Word, max_operands> words;
    Word* end = std::copy_n(arguments, op_.inputs.size(), words.data());
    const bool are_neighbours = count == block_rows_ && rows[count - 1] - rows[0] < count;
    if (are_neighbours) {
      for (std::size_t i = 0; i < op_.inputs.size(); ++i)
        words[i] = advanced(words[i], op_.inputs[i], rows[0] * op_.inputs[i].strides[0]);
    } else {
      std::fill(rows.begin() + count, rows.begin() + block_rows_, rows[0]);
      *end++ = Word::of(rows.data());
    }
    *end = Word::of(terms);
    cpu::run(are_neighbours ? for_neighbours_ : for_listed_, words.data(), nullptr);
  }

  Op op_;
  const char* name_;
  RowSource sums_;
  int64_t width_;
  int64_t block_rows_;
  MapLoop add_;
  std::vector<RowSource> fetched_;
  std::vector<RowSource> factors_;  ///< If there are none, a program computes the terms.
  Prepared for_neighbours_;
  Prepared for_listed_;
};

}  // namespace

Prepared prepare_scattering_map(const Op& op) {
  if (!adds_whole_rows(op) || argument_count(op) >= max_operands) return {.refusal = "its threads cannot scatter"};
  if (std::string reason = program_refusal(op); !reason.empty()) return {.refusal = std::move(reason)};
  const auto kernel = std::make_shared<ScatteringMap>(op, op.program->code[op.program->outputs[0]]);
  if (!kernel->refusal().empty()) return {.refusal = kernel->refusal()};
  return {kernel};
}

}  // namespace tenon::detail::cpu
