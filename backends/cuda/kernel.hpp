#pragma once

// An op that is prepared for a card: loaded functions, or a library's call.

#include "backends/cuda/function_table.hpp"
#include "backends/cuda/library_call.hpp"
#include "backends/cuda/stream.hpp"
#include "kernels/cuda/call.hpp"

namespace tenon::detail::cuda {

/// What one launch of an op gives its slots.
struct Addresses {
  backend::Word value_of(Slot slot) const;

  std::span<const backend::Word> arguments;
  void* workspace = nullptr;
  IndexErrorRecord* index_errors = nullptr;
  bool goes_backwards = false;
};

/// A `Call` with its code loaded.
struct LoadedCall {
  using Parameter = SmallVector<std::int64_t, 64>;

  Parameter parameter(const Addresses& addresses) const;
  CUfunction function_for(const Parameter& bound) const;
  void launch(const Addresses& addresses, CUstream stream) const;

  const Function* function = nullptr;
  std::array<unsigned, 3> grid{};
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  bool is_cooperative = false;
  /// It waits for earlier kernels itself, and so may be launched while they still run.
  bool may_start_early = false;
  Course course = Course::Forwards;
  std::vector<std::int64_t> words;
  std::vector<Binding> bindings;
  std::vector<Alignment> alignments;
};

/// A prepared op: the calls in order, then a library's if there is one, and then the later calls.
struct CudaKernel final : backend::Kernel {
  static const CudaKernel& of(const backend::Kernel& kernel) noexcept { return static_cast<const CudaKernel&>(kernel); }

  /// The card's context must be current.
  void launch(std::span<const backend::Word> arguments, void* workspace, CudaStream& stream) const;

  std::vector<LoadedCall> calls;
  std::shared_ptr<const LibraryCall> library_call;
  std::vector<LoadedCall> later_calls;
  bool is_users = false;  ///< `library_call` runs a function of the user's.
};

}  // namespace tenon::detail::cuda
