#pragma once

// What calls to cuBLASLt and to cuDNN have in common.

#include <tenon/backend/op.hpp>

#include <cuda.h>

#include <span>

namespace tenon::detail::cuda {

/// An op that one of NVIDIA's libraries runs. The card's context must be current in every call.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;

  virtual std::size_t workspace_bytes() const noexcept = 0;
  /// Only enqueues, so that it can be captured.
  virtual void launch(std::span<const backend::Word> arguments, void* workspace, CUstream stream) const = 0;

  /// Its name and version, which decide how the algorithms are numbered.
  virtual std::string library() const = 0;
  /// The library's algorithms for the op, in the order that it expects to be best.
  virtual int algorithm_count() const = 0;
  virtual int algorithm() const = 0;
  /// Only before the call is shared. False, with nothing changed, if that algorithm cannot be used.
  virtual bool use_algorithm(int algorithm) = 0;
};

/// A call, or the reason why there is none.
struct PlannedCall {
  std::shared_ptr<LibraryCall> call{};
  std::string refusal{};
};

}  // namespace tenon::detail::cuda
