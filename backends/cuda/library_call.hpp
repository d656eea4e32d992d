#pragma once

// What the calls to NVIDIA's libraries have in common.

#include <tenon/backend/op.hpp>

#include <cuda.h>

#include <span>

namespace tenon::detail::cuda {

/// An op that one of NVIDIA's libraries runs. The card's context must be current in every call.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;

  virtual std::size_t workspace_bytes() const noexcept = 0;
  virtual void launch(std::span<const backend::Word> arguments, void* workspace, CUstream stream) const = 0;
  /// False if `launch` waits for the stream, which a graph cannot capture.
  virtual bool only_enqueues() const noexcept { return true; }
};

/// One for which the library has several algorithms.
class TunableCall : public LibraryCall {
 public:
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
  std::shared_ptr<TunableCall> call{};
  std::string refusal{};
};

}  // namespace tenon::detail::cuda
