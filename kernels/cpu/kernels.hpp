#pragma once

// Prepares a CPU kernel for each kind of op.

#include "kernels/ir/loop_nest.hpp"

#include <tenon/backend/device.hpp>

namespace tenon::detail::cpu {

using backend::Prepared;
using backend::Word;

struct Kernel : backend::Kernel {
  virtual void run(const Word* arguments, void* workspace) const = 0;

  /// As `threads_for` counts them. A kernel that does not say never runs beside another.
  std::int64_t operations = INT64_MAX;
};

inline const Kernel& kernel_of(const Prepared& prepared) { return static_cast<const Kernel&>(*prepared.kernel); }

inline void run(const Prepared& prepared, const Word* arguments, void* workspace) {
  kernel_of(prepared).run(arguments, workspace);
}

/// The launch argument of an operand, so many elements further on.
inline Word advanced(Word argument, const Operand& operand, std::int64_t elements) {
  if (operand.source == Source::Scalar) return argument;
  return {argument.integer + elements * argument_step(operand.source, operand.dtype)};
}

/// The most operands that a program may have.
inline constexpr std::size_t max_operands = 64;

Prepared prepare_program(const Op& op);
Prepared prepare_matmul(const Op& op);
Prepared prepare_fused_matmul(const Op& op);
Prepared prepare_chain(const Op& op);
Prepared prepare_recurrence(const Op& op);
Prepared prepare_attention(const Op& op);
Prepared prepare_indexing(const Op& op);
Prepared prepare_resampling(const Op& op);
Prepared prepare_scan(const Op& op);
Prepared prepare_sort(const Op& op);
Prepared prepare_convolution(const Op& given);
Prepared prepare_pooling(const Op& op);
Prepared prepare_linalg(const Op& op);
Prepared prepare_fft(const Op& op);

/// Calls `visitor` with a value of the C++ type of float32, float64 or int64.
template <class Visitor>
auto visit_wide_type(DType dtype, const Visitor& visitor) {
  if (dtype == float32) return visitor(float{});
  return dtype == float64 ? visitor(double{}) : visitor(std::int64_t{});
}

}  // namespace tenon::detail::cpu
