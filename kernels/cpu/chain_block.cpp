// Prepares a chain's members for the rows of a block, and runs them.

#include "kernels/cpu/chain_block.hpp"

#include "core/first_fit.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/ir/program_builder.hpp"

#include <set>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;
using From = ChainArgument::From;

Prepared prepare_member(const Op& op) {
  if (op.kind == OpKind::Matmul) return prepare_matmul(op);
  return op.kind == OpKind::FusedMatmul ? prepare_fused_matmul(op) : prepare_program(op);
}

Op with_rows(const ChainMember& member, int64_t rows) {
  Op op = member.op;
  if (member.role != ChainRole::ProductSum) op.shape[0] = rows;
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    Operand& operand = operand_at(op, i);
    if (operand.source == Source::Link) operand.source = Source::Memory;
    const bool is_factor = i < 2 && traits_of(op.kind).family == backend::OpFamily::Matmul;
    if (!is_factor) {
      operand.shape = op.shape;
    } else if (const std::optional<std::size_t> axis = member.row_axis(i)) {
      operand.shape[*axis] = rows;
    }
  }
  return op;
}

/// The op that adds a block's share of input number `input`, or of the product, to a partial sum.
Op accumulation(Op op, std::size_t input) {
  const bool is_product = op.kind == OpKind::Matmul;
  const DType type = backend::register_type(op.inputs[input].dtype);
  Operand partial{Source::Memory, type, op.shape, contiguous_strides(op.shape)};
  ProgramBuilder builder;
  int share = builder.input(0, type);
  if (!is_product) {
    share = builder.add({Opcode::ReduceSum, type, {share}});
    partial.strides[0] = 0;
    op.inputs = {op.inputs[input]};
  }
  op.inputs.push_back(partial);
  op.outputs = {partial};
  if (is_product && type == op.inputs[0].dtype) return op;
  if (is_product) op.kind = OpKind::FusedMatmul;
  op.program = builder.finish(std::array{builder.add({Opcode::Add, type, {share, builder.input(1, type)}})});
  return op;
}

/// For each matrix that never leaves the block.
std::vector<LinkLifetime> links_of(std::span<const ChainMember> members, int64_t rows) {
  std::vector<LinkLifetime> links;
  for (std::size_t position = 0; position < members.size(); ++position) {
    const ChainMember& member = members[position];
    for (std::size_t i = 0; i < argument_count(member.op); ++i) {
      const Operand& operand = operand_at(member.op, i);
      if (operand.source != Source::Link) continue;
      if (operand.link >= std::ssize(links)) links.resize(operand.link + 1);
      if (links[operand.link].bytes == 0) links[operand.link] = {rows * member.row_bytes(i), position};
      links[operand.link].last = position;
    }
  }
  return links;
}

/// Those in scratch memory have their link as their position.
std::vector<ChainArgument> arguments_of(const ChainMember& member) {
  std::vector<ChainArgument> arguments;
  for (std::size_t i = 0; i < argument_count(member.op); ++i) {
    const Operand& operand = operand_at(member.op, i);
    if (operand.source == Source::Link) {
      arguments.push_back({From::Scratch, operand.link});
      continue;
    }
    const std::optional<std::size_t> axis = member.row_axis(i);
    const bool is_dense = axis && operand.source == Source::Memory &&
                          operand.strides[*axis] == RowLayout(operand.shape, operand.strides, *axis).width;
    arguments.push_back({From::Launch, static_cast<int64_t>(member.first_argument + i),
                         axis ? advanced({}, operand, operand.strides[*axis]).integer : 0,
                         is_dense ? operand.link : -1});
  }
  return arguments;
}

}  // namespace

void ChainCalls::add(const Op& op, std::vector<ChainArgument> arguments) {
  const bool multiplies = traits_of(op.kind).family == backend::OpFamily::Matmul;
  const Prepared& kernel = calls.emplace_back(Call{prepare_member(op), std::move(arguments), multiplies}).kernel;
  if (!kernel.kernel) refusal = kernel.refusal;
  workspace_bytes = std::max(workspace_bytes, kernel.workspace_bytes);
}

void ChainCalls::Call::run(const ChainPosition& at, void* workspace) const {
  std::array<Word, max_operands> words;
  std::ranges::transform(arguments, words.begin(), [&](const ChainArgument& argument) {
    const auto [from, position, step, link] = argument;
    if (from == From::Launch) return Word{at.arguments[position].integer + at.row * step};
    return Word::of((from == From::Scratch ? at.scratch : at.partials) + position);
  });
  cpu::run(kernel, words.data(), workspace);
}

ChainSums::ChainSums(std::span<const ChainMember> members) {
  for (const ChainMember& member : members) {
    if (!is_sum(member.role)) continue;
    const Op join = join_of(member, 1);
    std::vector<ChainArgument> arguments = arguments_of(member);
    for (std::size_t i = 0; i < join.inputs.size(); ++i) {
      if (!member.row_axis(i)) continue;
      const DType type = join.inputs[i].dtype;
      const auto size = static_cast<int64_t>(element_size(type));
      arguments[i] = {From::Partials, bytes_};
      sums_.push_back(
          {bytes_, bytes_ + element_count(join.shape) * size, size, vector_loops().map({Opcode::Add, type}, type)});
      bytes_ = static_cast<int64_t>(round_up(sums_.back().end, 64));
    }
    if (member.role == ChainRole::ProductSum) arguments.erase(arguments.begin() + 1);
    ends_.add(join, std::move(arguments));
  }
}

void ChainSums::add(std::byte* totals, const std::byte* terms, int64_t begin, int64_t end) const {
  for (const Sum& sum : sums_) {
    const int64_t first = std::max(sum.begin, begin);
    const int64_t count = (std::min(sum.end, end) - first) / sum.element_bytes;
    if (count > 0) sum.add(totals + first, totals + first, terms + first, nullptr, count);
  }
}

void ChainSums::finish(const Word* arguments, std::byte* totals, void* workspace) const {
  for (const ChainCalls::Call& end : ends_.calls) end.run({arguments, nullptr, totals}, workspace);
}

BlockOfRows::BlockOfRows(std::span<const ChainMember> members, const ChainSums& sums, int64_t rows) : rows_(rows) {
  std::vector<LinkLifetime> links = links_of(members, rows);
  link_bytes_ = place_first_fit(std::span(links));
  std::size_t sum = 0;
  for (const ChainMember& member : members) {
    std::vector<ChainArgument> arguments = arguments_of(member);
    for (ChainArgument& argument : arguments) {
      if (argument.from == From::Scratch) argument.position = links[argument.position].offset;
    }
    const Op op = with_rows(member, rows);
    if (!is_sum(member.role)) {
      members_.add(op, std::move(arguments));
      continue;
    }
    const bool is_product = member.role == ChainRole::ProductSum;
    for (std::size_t i = 0; i < (is_product ? 1 : op.inputs.size()); ++i) {
      if (!member.row_axis(i)) continue;
      const ChainArgument partial{From::Partials, sums.offset(sum++)};
      std::vector own{arguments[i], partial, partial};
      if (is_product) own.insert(own.begin() + 1, arguments[1]);
      members_.add(accumulation(op, i), std::move(own));
    }
  }
  plan_fetches();
}

/// Each product takes the matrices that the members up to the next product are the first to touch.
void BlockOfRows::plan_fetches() {
  std::vector<ChainCalls::Call>& calls = members_.calls;
  std::vector<std::vector<ChainArgument>> firsts;
  std::set<int> seen;
  for (const ChainCalls::Call& call : calls) {
    firsts.emplace_back();
    for (const ChainArgument& argument : call.arguments) {
      if (argument.dense_link >= 0 && seen.insert(argument.dense_link).second) firsts.back().push_back(argument);
    }
  }
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (std::size_t next = i + 1; calls[i].multiplies; ++next) {
      for (const ChainArgument& argument : firsts[next % calls.size()]) {
        calls[i].fetches.push_back({argument, next >= calls.size()});
      }
      if (calls[next % calls.size()].multiplies) break;
    }
  }
}

void BlockOfRows::run(const ChainPosition& at, FetchList& upcoming) const {
  for (const ChainCalls::Call& call : members_.calls) {
    if (call.multiplies) upcoming.clear();
    for (const auto& [argument, is_of_next_block] : call.fetches) {
      const int64_t row = at.row + (is_of_next_block ? rows_ : 0);
      upcoming.add(at.arguments[argument.position].integer + row * argument.step, rows_ * argument.step);
    }
    call.run(at, at.scratch + link_bytes_);
  }
}

}  // namespace tenon::detail::cpu
