#pragma once

// The interface that a backend implements, and the entry point of a plug-in.

#include <tenon/backend/op.hpp>
#include <tenon/device.hpp>
#include <tenon/error.hpp>
#include <tenon/library_info.hpp>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {
namespace backend {

/// The base of the objects that a backend makes for the core to hold.
struct TENON_API Resource : detail::Scope {
  virtual ~Resource() = default;
};

/// An op, ready to launch. Immutable: several threads may launch it at once.
struct TENON_API Kernel : Resource {};

/// An ordered queue of work. The core uses each from one thread at a time.
struct TENON_API Stream : Resource {};

/// A point in a stream.
struct TENON_API Event : Resource {
  virtual void record(Stream& stream) = 0;
  /// Makes later work on `stream` wait for the point last recorded.
  virtual void block(Stream& stream) = 0;
  /// Makes the host wait for it.
  virtual void synchronize() = 0;
};

/// The time at which a stream reaches a point.
struct TENON_API Timestamp : Resource {
  /// Waits for this point. `earlier` is of the same stream, or is this one itself.
  virtual double seconds_since(const Timestamp& earlier) const = 0;
};

/// The answer of `prepare`: a kernel, or no kernel and the reason.
struct Prepared {
  std::shared_ptr<const Kernel> kernel{};
  std::size_t workspace_bytes = 0;
  std::string refusal{};
};

/// One launch of a compiled plan, with all its addresses fixed.
struct SegmentStep {
  const Kernel* kernel = nullptr;
  std::span<const Word> arguments{};
  void* workspace = nullptr;
  std::span<const int> after{};  ///< The earlier steps that must finish first.
};

/// A run of launches that the backend replays as one.
struct TENON_API Segment : Resource {
  virtual void launch(Stream* stream) = 0;
  /// Gives the step at `position` other scalars, from the next launch on, or calls a user's function again for its
  /// launches. False, with nothing changed, if it cannot.
  virtual bool update(std::size_t /*position*/, const SegmentStep& /*step*/) { return false; }
};

/// A convolution's images with the pixels under each row of the window as the channels of one pixel.
struct Unfolding {
  std::int64_t pixel_channels = 0;  ///< Each pixel is first padded with zeros to this many. 0 for no unfolding.
  std::int64_t multiple = 1;        ///< The unfolded channels are padded to a multiple of this.
};

/// What the compiler's cost model knows of a device. Rough figures will do; the defaults are those of a core of a CPU.
struct Speeds {
  double launch_seconds = 2e-7;         ///< What one more kernel of a plan costs, however small it is.
  double bytes_per_second = 1e10;       ///< To or from memory.
  double operations_per_second = 4e10;  ///< In the units of `OpcodeTraits::cost`.
  std::int64_t line_bytes = 64;         ///< Memory that is reached in shorter runs moves as if they had this length.
  /// A row up to this size is read once by a program that sweeps it again.
  std::int64_t row_cache_bytes = 1 << 19;
  std::int64_t row_workers = 1;     ///< Such a program needs this many rows to use all of the device.
  bool keeps_row_values = true;     ///< Its later sweeps find what earlier ones have computed.
  bool sums_beside_maps = false;    ///< A map that also takes sums along any axis is as fast as one that does not.
  bool has_atomic_adds = false;     ///< `Put` and `PutAdd` run in parallel.
  bool runs_side_by_side = false;   ///< Independent kernels of a plan overlap.
  bool sums_products = false;       ///< A `Reduce` multiplies a matrix by a vector as fast as a `Matmul` does.
  bool fuses_convolutions = true;   ///< It is worth asking for a `FusedConvolution` or a `FusedImageGradient`.
  bool interprets_programs = true;  ///< Each operation takes its time, even while the program waits for memory.
  /// A large `Matmul` in a half type or TF32 is padded with zeros until its lines are multiples of this many bytes.
  std::int64_t tensor_core_alignment = 1;
  double enqueue_seconds = 4e-6;  ///< What the host takes to put one kernel on a stream.
};

enum class Direction : std::uint8_t { HostToDevice, DeviceToHost, DeviceToDevice };

}  // namespace backend

/// One device, as a backend implements it. Any member may be called from several threads at once.
/// `stream` is null on a device that has no streams.
class TENON_API BackendDevice : detail::Scope {
 public:
  virtual ~BackendDevice() = default;

  virtual DeviceInfo info() const = 0;
  /// Memory aligned to 64 bytes or more, or null if there is not enough.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;
  /// Enqueues a copy. The core keeps host memory valid until the stream has passed it.
  virtual void copy(void* to, const void* from, std::size_t bytes, backend::Direction direction,
                    backend::Stream* stream) = 0;
  /// Waits for the stream, and throws any `IndexError` that its kernels have reported.
  virtual void synchronize(backend::Stream* stream) = 0;
  /// May compile, tune and wait.
  virtual backend::Prepared prepare(const backend::Op& op) = 0;
  /// Only enqueues. `arguments` has one word for each input, then one for each output.
  virtual void launch(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace,
                      backend::Stream* stream) = 0;

  /// An asynchronous device gives both streams and events.
  virtual std::unique_ptr<backend::Stream> create_stream() { return nullptr; }
  virtual std::unique_ptr<backend::Event> create_event() { return nullptr; }

  /// Host memory that copies to the device without blocking.
  virtual std::shared_ptr<void> allocate_pinned(std::size_t bytes) {
    return {::operator new(bytes), [](void* memory) { ::operator delete(memory); }};
  }

  /// Takes over steps that will be replayed on `stream`; null leaves the core to launch them one by one.
  virtual std::unique_ptr<backend::Segment> capture(std::span<const backend::SegmentStep> /*steps*/,
                                                    backend::Stream* /*stream*/) {
    return nullptr;
  }

  /// A handle of the underlying API by name, or null.
  virtual void* native_handle(std::string_view /*name*/, backend::Stream* /*stream*/) { return nullptr; }

  /// Sends later work on `stream` to a native stream of the host program, or without one to its own again. The core
  /// orders the two. False if the backend cannot.
  virtual bool redirect(backend::Stream& /*stream*/, std::optional<void*> /*native*/) { return false; }
  /// False if the backend can tell that its kernels cannot reach this byte of the host program's memory.
  virtual bool can_address(const void* /*address*/) const { return true; }

  /// Enqueues a reading of the device's clock; null leaves the profiler to wait for each kernel and use the host's.
  virtual std::unique_ptr<backend::Timestamp> timestamp(backend::Stream& /*stream*/) { return nullptr; }

  virtual backend::Speeds speeds() const { return {}; }

  /// True if it can tell at once that `prepare` would refuse. A plan then changes before its other kernels are
  /// compiled.
  virtual bool surely_refuses(const backend::Op& /*op*/) const { return false; }

  /// Whether such a convolution is faster with channels last. A compiled step then lays its temporaries out that way.
  virtual bool prefers_channels_last(const backend::Window& /*window*/, DType /*dtype*/) const { return false; }

  /// How it wants a convolution of `images` [N, C, H, W] to `result` to arrive; by default, as it is.
  virtual backend::Unfolding unfolding(const backend::Window& /*window*/, DType /*dtype*/, const Shape& /*images*/,
                                       const Shape& /*result*/) const {
    return {};
  }

  /// Why the device cannot be opened although it is listed, as when it is too old; empty if it can. It must be cheap.
  virtual std::string unusable_reason() const { return {}; }

  /// Memory for `prepare` to time kernels on, which counts against the pool's limit. Null if there is no room.
  std::shared_ptr<void> allocate_scratch(std::size_t bytes) {
    if (pool_scratch_) return pool_scratch_(bytes);
    void* const memory = allocate(bytes);
    if (memory == nullptr) return nullptr;
    return {memory, [this](void* scratch) { free(scratch); }};
  }

 private:
  friend class detail::DeviceState;

  std::function<std::shared_ptr<void>(std::size_t)> pool_scratch_;  ///< Empty while no `Device` holds the backend.
};

namespace backend {

inline constexpr int abi_version = 2;

/// What the entry point of a `libtenon_NAME.so`, `extern "C" const Plugin* tenon_backend_plugin()`, returns.
/// The first two functions throw `DeviceError` with the reason when the devices cannot be used.
struct Plugin {
  int abi_version = backend::abi_version;
  int (*device_count)() = nullptr;
  std::shared_ptr<BackendDevice> (*open)(int ordinal) = nullptr;  ///< Its id must be `NAME:ordinal`.
  std::vector<LibraryInfo> (*libraries)() = nullptr;              ///< Optional, for `tenon-info`.
};

}  // namespace backend
}  // namespace tenon
