#pragma once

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
};

/// A call, or the reason why there is none.
struct PlannedCall {
  std::shared_ptr<const LibraryCall> call{};
  std::string refusal{};
};

}  // namespace tenon::detail::cuda
