#pragma once

// What the core gives libtenon_distributed.

#include <tenon/tensor.hpp>

namespace tenon {
namespace backend {
struct Stream;
}

namespace detail {

/// An exchange that other processes take part in, so a compiled step never drops, merges or reorders one.
class TENON_API Collective : Scope {
 public:
  virtual ~Collective();

  /// Lasts as long as the process.
  virtual const char* name() const noexcept = 0;
  /// Whether a plan may run this one in place of `other`.
  virtual bool equals(const Collective& other) const noexcept = 0;
  /// The addresses are in the order of `stream`, which is null on the host.
  virtual void run(const void* input, void* output, backend::Stream* stream) const = 0;
};

/// Runs it, or records it in a compiled step. Both tensors are contiguous and on one device, and may be the same one.
TENON_API void launch_collective(const std::shared_ptr<const Collective>& collective, const Tensor& input,
                                 const Tensor& output);

/// `loss.backward()`, except that each leaf gets its gradient as soon as that is complete, and is then reported.
TENON_API void backward_reporting(const Tensor& loss, const BackwardOptions& options,
                                  const std::function<void(const Tensor& leaf)>& report);

/// The live int64 key of the current session's generator.
TENON_API Tensor generator_key();

TENON_API bool is_inside_frozen_step() noexcept;
/// For `op` that meets the other ranks on the host: runs what a compiled step has put off. Throws `CompileError`
/// inside a frozen step.
TENON_API void finish_pending_launches(const char* op);

}  // namespace detail
}  // namespace tenon
