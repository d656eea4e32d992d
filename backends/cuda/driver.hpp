#pragma once

// Checked calls to the NVIDIA driver, cards, and handles that own driver objects.

#include "backends/cuda/lazy.hpp"
#include "backends/cuda/shared_library.hpp"

#include <tenon/device.hpp>

#include <cuda.h>

#include <memory>
#include <type_traits>

#define TENON_DRIVER(function) TENON_IMPORT(::tenon::detail::cuda::driver(), function)
/// Calls the driver, and throws `DeviceError` if it fails.
#define TENON_CUDA(function, ...) ::tenon::detail::cuda::check(TENON_DRIVER(function)(__VA_ARGS__), #function)

namespace tenon::detail::cuda {

const SharedLibrary& driver();
void check(CUresult result, const char* function);

/// Starts the driver and counts its cards, or throws `DeviceError` with the reason.
int start_driver();
/// Of the headers that the plug-in was built with, and the newest that the driver supports.
std::string toolkit_version();
std::string driver_version();

/// A card and its primary context, which is the one that the CUDA runtime uses too.
class Card : Scope {
 public:
  explicit Card(int ordinal);
  ~Card();

  /// All but the free memory.
  const DeviceInfo& facts() const noexcept { return facts_; }
  /// 90 for sm_90.
  int architecture() const noexcept { return facts_.compute_capability_major * 10 + facts_.compute_capability_minor; }
  /// The most shared memory that one block can have.
  int shared_bytes() const noexcept { return shared_bytes_; }
  /// Empty unless the card is too old, or its context is lost: to a fork, to `cudaDeviceReset`, or as the program
  /// exits. All handles are then invalid, and using one may crash.
  std::string unusable_reason() const;
  /// Made on first use. Throws `DeviceError` if the card is unusable.
  CUcontext context() const;

 private:
  struct Context {
    CUcontext handle = nullptr;
    unsigned long long id = 0;  ///< A reset keeps the handle, and gives it another id.
  };

  CUdevice device_ = 0;
  DeviceInfo facts_;
  int shared_bytes_ = 0;
  Lazy<Context> context_;
};

using SharedCard = std::shared_ptr<const Card>;

/// Makes a card's context current, and leaves the thread's own as it was. It also relaxes the thread's capture mode, or
/// allocating and waiting would fail, and spoil a graph that another thread is capturing from a stream of its own.
class ContextScope : Scope {
 public:
  explicit ContextScope(const Card& card);
  ~ContextScope();

 private:
  bool pushed_ = false;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;  ///< The thread's own, once exchanged.
};

/// Runs clean-up in the card's context. It may fail: the card may have failed, or the driver shut down at exit.
template <class Action>
void clean_up(const Card& card, const Action& action) noexcept {
  try {
    const ContextScope scope(card);
    action();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Owns a handle, and keeps its context alive for `destroy`.
template <class Handle, class Destroy>
Owned<Handle> own(const SharedCard& card, Handle handle, Destroy destroy) {
  return {handle, [card, destroy](Handle owned) { clean_up(*card, [&] { destroy(owned); }); }};
}

}  // namespace tenon::detail::cuda
