#pragma once

// Maps that other CPU kernels run on a block of their result, as epilogues.

#include "kernels/cpu/gemm/gemm.hpp"
#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// Empty if the CPU can run the op's program.
std::string refusal_of_program(const Op& op);

/// A map over a stack of matrices that runs on one rectangle at a time.
struct BlockMap {
  virtual ~BlockMap() = default;
  /// The rectangle's values of the first operand lie at `first`, in rows `row_step` apart; its argument is ignored.
  virtual void run(const Word* arguments, std::int64_t matrix, const Rectangle& block, const void* first,
                   std::int64_t row_step) const = 0;
  /// Adds the rectangle of each large operand but the first.
  virtual void list_memory(const Word* arguments, std::int64_t matrix, const Rectangle& block,
                           FetchList& list) const = 0;

  std::int64_t operations_each = 0;  ///< For each element, as `threads_for` counts them.
};

std::unique_ptr<BlockMap> prepare_block_map(const Op& op);

}  // namespace tenon::detail::cpu
