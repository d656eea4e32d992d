// Takes one block of rows at a time through all members of a chain, so that it stays in one core's cache.

#include "core/first_fit.hpp"
#include "kernels/cpu/gemm/fetch_list.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/chain.hpp"
#include "kernels/ir/program_builder.hpp"

#include <cstring>
#include <set>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

Prepared prepare_member(const Op& op) {
  if (op.kind == OpKind::Matmul) return prepare_matmul(op);
  return op.kind == OpKind::FusedMatmul ? prepare_fused_matmul(op) : prepare_program(op);
}

/// Where a launch argument of a member comes from.
struct ChainArgument {
  enum class From : std::uint8_t { Launch, Scratch, Partials };

  From from;
  int64_t position;     ///< In the launch, or in bytes.
  int64_t step = 0;     ///< From row to row, or for partial sums from one partition's to the next.
  int dense_link = -1;  ///< Of a matrix in memory whose rows follow each other.
};

/// A matrix that a product fetches for the members after it.
struct ChainFetch {
  ChainArgument argument;
  bool is_of_next_block;
};

struct ChainCallee {
  Prepared kernel;
  std::vector<ChainArgument> arguments;
  bool multiplies = false;
  std::vector<ChainFetch> fetches{};
};

class ChainKernel final : public Kernel {
 public:
  explicit ChainKernel(const Op& chain) : rows_(members_of(chain)[0].rows()) {
    const std::vector<ChainMember> members = members_of(chain);
    lay_out_links(members);
    blocks_ = ceil_div(rows_, block_rows_);
    // Clearing and joining a partition's sums takes a fifteenth as long as a block does.
    partitions_ = std::min<int64_t>(blocks_, blocks_ < 128 ? 16 : 32);
    for (const ChainMember& member : members) add(member);
    plan_fetches();
  }

  std::string refusal() const { return refusal_; }
  std::size_t workspace_bytes() const { return partial_bytes_ + join_bytes_; }

  void run(const Word* arguments, void* workspace) const override {
    auto* const partials = static_cast<std::byte*>(workspace);
    // Only sums tie blocks together. The shape alone decides how, so the number of threads changes no result.
    const int64_t items = joins_.empty() ? blocks_ : partitions_;
    parallel_for(items, rows_ / items * row_cost_, [&](int64_t begin, int64_t end) {
      auto* const scratch = static_cast<std::byte*>(thread_scratch(ScratchUse::Chain, link_bytes_ + member_bytes_));
      FetchList upcoming;
      for (int64_t item = begin; item < end; ++item) {
        for (const ChainArgument& sum : partials_) std::memset(partials + sum.position + item * sum.step, 0, sum.step);
        for (int64_t block = blocks_ * item / items; block < blocks_ * (item + 1) / items; ++block) {
          const Position at{arguments, scratch, partials, block * block_rows_, item};
          for (const ChainCallee& callee : at.row + block_rows_ <= rows_ ? whole_ : last_) {
            if (callee.multiplies) list_memory(callee, at, upcoming);
            call(callee, at, scratch + link_bytes_);
          }
        }
      }
    });
    for (const ChainCallee& join : joins_) call(join, {arguments, nullptr, partials}, partials + partial_bytes_);
  }

 private:
  using From = ChainArgument::From;

  struct Position {
    const Word* arguments;
    std::byte* scratch;
    std::byte* partials;
    int64_t row = 0;
    int64_t partition = 0;
  };

  static void call(const ChainCallee& callee, const Position& at, void* workspace) {
    std::array<Word, max_operands> words;
    std::ranges::transform(callee.arguments, words.begin(), [&](const ChainArgument& argument) {
      const auto [from, position, step, link] = argument;
      if (from == From::Launch) return Word{at.arguments[position].integer + at.row * step};
      return Word::of(from == From::Scratch ? at.scratch + position : at.partials + position + at.partition * step);
    });
    cpu::run(callee.kernel, words.data(), workspace);
  }

  void list_memory(const ChainCallee& product, const Position& at, FetchList& list) const {
    list.clear();
    for (const auto& [argument, is_of_next_block] : product.fetches) {
      const int64_t row = at.row + (is_of_next_block ? block_rows_ : 0);
      list.add(at.arguments[argument.position].integer + row * argument.step, block_rows_ * argument.step);
    }
  }

  /// Each product takes the matrices that the members up to the next product are the first to touch.
  void plan_fetches() {
    std::vector<std::vector<ChainArgument>> firsts;
    std::set<int> seen;
    for (const ChainCallee& callee : whole_) {
      firsts.emplace_back();
      for (const ChainArgument& argument : callee.arguments) {
        if (argument.dense_link >= 0 && seen.insert(argument.dense_link).second) firsts.back().push_back(argument);
      }
    }
    for (std::size_t i = 0; i < whole_.size(); ++i) {
      for (std::size_t next = i + 1; whole_[i].multiplies; ++next) {
        for (const ChainArgument& argument : firsts[next % whole_.size()]) {
          whole_[i].fetches.push_back({argument, next >= whole_.size()});
        }
        if (whole_[next % whole_.size()].multiplies) break;
      }
    }
  }

  /// A block has as many rows as leave its widest matrix at 32 KiB.
  void lay_out_links(const std::vector<ChainMember>& members) {
    int64_t widest_bytes = 1;
    for (std::size_t position = 0; position < members.size(); ++position) {
      const ChainMember& member = members[position];
      for (std::size_t i = 0; i < argument_count(member.op); ++i) {
        const Operand& operand = operand_at(member.op, i);
        const std::optional<std::size_t> axis = member.row_axis(i);
        if (!axis || operand.link < 0) continue;
        const auto bytes =
            RowLayout(operand.shape, operand.strides, *axis).width * static_cast<int64_t>(element_size(operand.dtype));
        widest_bytes = std::max(widest_bytes, bytes);
        if (operand.source != Source::Link) continue;
        if (operand.link >= std::ssize(links_)) links_.resize(operand.link + 1);
        if (links_[operand.link].bytes == 0) links_[operand.link] = {bytes, position};
        links_[operand.link].last = position;
      }
    }
    block_rows_ = std::clamp<int64_t>((32 << 10) / widest_bytes / 64 * 64, 64, 1024);
    for (LinkLifetime& link : links_) link.bytes *= block_rows_;
    link_bytes_ = place_first_fit(std::span(links_));
  }

  ChainArgument argument_of(const ChainMember& member, std::size_t i) const {
    const Operand& operand = operand_at(member.op, i);
    if (operand.source == Source::Link) return {From::Scratch, links_[operand.link].offset};
    const std::optional<std::size_t> axis = member.row_axis(i);
    const bool is_dense = axis && operand.source == Source::Memory &&
                          operand.strides[*axis] == RowLayout(operand.shape, operand.strides, *axis).width;
    return {From::Launch, static_cast<int64_t>(member.first_argument + i),
            axis ? advanced({}, operand, operand.strides[*axis]).integer : 0, is_dense ? operand.link : -1};
  }

  static Op with_rows(const ChainMember& member, int64_t rows) {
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
  static Op accumulation(Op op, std::size_t input) {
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

  Prepared prepared(const Op& op, std::size_t& most_bytes) {
    Prepared kernel = prepare_member(op);
    if (!kernel.kernel) refusal_ = kernel.refusal;
    most_bytes = std::max(most_bytes, kernel.workspace_bytes);
    return kernel;
  }

  /// `for_block` makes the op to run from the member with a block's rows.
  template <class Make>
  void add_callee(const ChainMember& member, const std::vector<ChainArgument>& arguments, const Make& for_block) {
    if (rows_ >= block_rows_)
      whole_.push_back({prepared(for_block(with_rows(member, block_rows_)), member_bytes_), arguments,
                        traits_of(member.op.kind).family == backend::OpFamily::Matmul});
    if (rows_ % block_rows_ == 0) return;
    last_.push_back({prepared(for_block(with_rows(member, rows_ % block_rows_)), member_bytes_), arguments});
  }

  void add(const ChainMember& member) {
    const Op& op = member.op;
    const bool multiplies = traits_of(op.kind).family == backend::OpFamily::Matmul;
    row_cost_ += element_count(op.shape) * (multiplies ? op.inputs[0].shape[1] / 8 + 4 : 4) / rows_;
    std::vector<ChainArgument> arguments;
    arguments.reserve(argument_count(op));
    for (std::size_t i = 0; i < argument_count(op); ++i) arguments.push_back(argument_of(member, i));
    if (!is_sum(member.role)) return add_callee(member, arguments, [](const Op& block) { return block; });

    const Op join = join_of(member, partitions_);
    for (std::size_t i = 0; i < join.inputs.size(); ++i) {
      if (!member.row_axis(i)) continue;
      const auto bytes = static_cast<int64_t>(join.inputs[i].strides[0] * element_size(join.inputs[i].dtype));
      const ChainArgument partial{From::Partials, partial_bytes_, bytes};
      partials_.push_back(partial);
      partial_bytes_ += static_cast<int64_t>(round_up(partitions_ * bytes, 64));
      std::vector own{arguments[i], partial, partial};
      if (multiplies) own.insert(own.begin() + 1, arguments[1]);
      add_callee(member, own, [i](const Op& block) { return accumulation(block, i); });
      arguments[i] = partial;
    }
    if (multiplies) arguments.erase(arguments.begin() + 1);
    joins_.push_back({prepared(join, join_bytes_), arguments});
  }

  int64_t rows_;
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;
  int64_t partitions_ = 0;  ///< Runs of blocks that add to the same partial sums.
  int64_t row_cost_ = 1;
  std::vector<LinkLifetime> links_;
  std::vector<ChainCallee> whole_;
  std::vector<ChainCallee> last_;  ///< For a shorter block at the end.
  std::vector<ChainCallee> joins_;
  std::vector<ChainArgument> partials_;
  int64_t link_bytes_ = 0;
  int64_t partial_bytes_ = 0;
  std::size_t member_bytes_ = 0;  ///< Of workspace.
  std::size_t join_bytes_ = 0;
  std::string refusal_;
};

}  // namespace

Prepared prepare_chain(const Op& op) {
  const auto kernel = std::make_shared<ChainKernel>(op);
  if (!kernel->refusal().empty()) return {.refusal = kernel->refusal()};
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace tenon::detail::cpu
