// Cuts a chain's rows into blocks, and shares those among threads.

#include "core/fork.hpp"
#include "kernels/cpu/chain_block.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/memo.hpp"

#include <bit>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// Each block packs the weights and adds to their gradients anew, so wide ones are worth more of the cache. The number
/// of blocks divides evenly among common numbers of threads.
int64_t rows_in_block(int64_t rows, int64_t widest_bytes) {
  const int64_t wanted = std::clamp<int64_t>((32 << 10) / widest_bytes, 192, 1024);
  const int64_t least = ceil_div(rows, std::min(wanted, (96 << 10) / widest_bytes));
  const auto blocks = static_cast<int64_t>(least < 16 ? std::bit_ceil<std::uint64_t>(least) : round_up(least, 16));
  return static_cast<int64_t>(round_up(ceil_div(rows, blocks), 16));
}

/// All but the number of rows.
Form form_of(std::span<const ChainMember> members) {
  Form form;
  form.add(instruction_set());
  for (const ChainMember& member : members) {
    const Op& op = member.op;
    form.add(op.kind, member.role, op.name, op.shape.size(), op.shape.size() > 1 ? op.shape[1] : 0).add_op(op);
    if (traits_of(op.kind).family == backend::OpFamily::Matmul)
      form.add(member.role == ChainRole::ProductSum ? op.shape[0] : op.inputs[0].shape[1]);
    for (std::size_t i = 0; i < argument_count(op); ++i) {
      const Operand& operand = operand_at(op, i);
      form.add(operand.link, operand.strides);
      if (operand.table) form.add(operand.table->size, operand.table->stride);
    }
  }
  return form;
}

class ChainKernel final : public Kernel {
 public:
  explicit ChainKernel(std::span<const ChainMember> members) : rows_(members[0].rows()) {
    int64_t widest_bytes = 1;
    for (const ChainMember& member : members) {
      const Op& op = member.op;
      const bool multiplies = traits_of(op.kind).family == backend::OpFamily::Matmul;
      cost_ += element_count(op.shape) * (multiplies ? op.inputs[0].shape[1] / 8 + 4 : 4);
      for (std::size_t i = 0; i < argument_count(op); ++i) {
        if (operand_at(op, i).link >= 0) widest_bytes = std::max(widest_bytes, member.row_bytes(i));
      }
    }
    block_rows_ = std::min(rows_in_block(rows_, widest_bytes), rows_);
    blocks_ = ceil_div(rows_, block_rows_);
    // Each partition clears and adds sums of its own.
    partitions_ = std::min<int64_t>(blocks_, blocks_ < 128 ? 16 : 32);

    // Blocks have few heights, so a step whose rows change finds most of them here.
    static auto& known_sums = *new Memo<ChainSums>(new_fork_safe_mutex(), 64);
    static auto& known_blocks = *new Memo<BlockOfRows>(new_fork_safe_mutex(), 512);
    const Form form = form_of(members);
    sums_ = known_sums(form, [&] { return ChainSums(members); });
    const auto block_of = [&](int64_t rows) {
      return known_blocks(Form(form).add(rows), [&] { return BlockOfRows(members, *sums_, rows); });
    };
    whole_ = block_of(block_rows_);
    last_ = block_of(rows_ - (blocks_ - 1) * block_rows_);
  }

  std::string refusal() const { return std::max({whole_->refusal(), last_->refusal(), sums_->ends().refusal}); }
  std::size_t workspace_bytes() const { return partitions_ * sums_->bytes() + sums_->ends().workspace_bytes; }

  void run(const Word* arguments, void* workspace) const override {
    auto* const partials = static_cast<std::byte*>(workspace);
    const int64_t bytes = sums_->bytes();
    // Only sums tie blocks together. The shape alone decides how, so the number of threads changes no result.
    const int64_t items = bytes == 0 ? blocks_ : partitions_;
    const int64_t threads = threads_for(cost_);
    share_among(threads, items, [&](int64_t begin, int64_t end) {
      auto* const scratch = static_cast<std::byte*>(
          thread_scratch(ScratchUse::Chain, std::max(whole_->scratch_bytes(), last_->scratch_bytes())));
      FetchList upcoming;
      for (int64_t item = begin; item < end; ++item) {
        // A single thread adds each partition's sums while they are in its cache, in the order that several would.
        std::byte* const own = partials + (threads > 1 ? item : std::min<int64_t>(item, 1)) * bytes;
        std::fill_n(own, bytes, std::byte{});
        for (int64_t block = blocks_ * item / items; block < blocks_ * (item + 1) / items; ++block)
          (block + 1 < blocks_ ? whole_ : last_)->run({arguments, scratch, own, block * block_rows_}, upcoming);
        if (threads == 1 && item > 0) sums_->add(partials, own, 0, bytes);
      }
    });
    if (threads > 1) add_partitions(partials);
    sums_->finish(arguments, partials, partials + partitions_ * bytes);
  }

 private:
  /// To the first one's sums.
  void add_partitions(std::byte* partials) const {
    constexpr int64_t run = 4096;
    parallel_for(ceil_div(sums_->bytes(), run), partitions_ * run, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * run; at < end * run; at += run) {
        for (int64_t partition = 1; partition < partitions_; ++partition)
          sums_->add(partials, partials + partition * sums_->bytes(), at, at + run);
      }
    });
  }

  int64_t rows_;
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;
  int64_t partitions_ = 0;  ///< Runs of blocks that add to the same partial sums.
  int64_t cost_ = 0;
  std::shared_ptr<const ChainSums> sums_;
  std::shared_ptr<const BlockOfRows> whole_;
  std::shared_ptr<const BlockOfRows> last_;
};

}  // namespace

Prepared prepare_chain(const Op& op) {
  const auto kernel = std::make_shared<ChainKernel>(members_of(op));
  if (std::string reason = kernel->refusal(); !reason.empty()) return {.refusal = std::move(reason)};
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace tenon::detail::cpu
