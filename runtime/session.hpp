#pragma once

// A session's state, through which all work reaches a device.

#include "runtime/recorder.hpp"
#include "runtime/stream_context.hpp"

#include <tenon/session.hpp>

#include <list>
#include <optional>

namespace tenon::detail {

/// What a `DeviceSession` points to. Every launch and transfer goes through it, to be counted or recorded.
class Session final : public Counted {
 public:
  Session(const Device& device, std::string reason, const SessionOptions& options);

  DeviceState& device() const noexcept { return own_context_.device(); }
  const std::string& reason() const noexcept { return reason_; }
  SessionOptions options() const noexcept { return options_.load(std::memory_order_relaxed).values; }
  backend::KernelOptions kernel_options() const noexcept {
    const SessionOptions chosen = options();
    return {.allow_tf32 = chosen.allow_tf32, .deterministic = chosen.deterministic};
  }
  void set_options(const SessionOptions& options) noexcept { options_ = {options}; }
  std::optional<DType> autocast() const noexcept { return autocast_.load(std::memory_order_relaxed).dtype; }
  void set_autocast(std::optional<DType> dtype) noexcept { autocast_.store({dtype}); }
  /// Puts its work on a stream of the host program, or with none, back on its own.
  void redirect(std::optional<void*> native) { device().redirect_queue(own_context_.queue(), native); }
  StreamContext& stream_context(DeviceState& device) {
    return &device == &own_context_.device() ? own_context_ : other_context(device);
  }

  Ref<Storage> allocate_bytes(DeviceState& device, std::size_t bytes);
  /// New elements with undefined values; `strides` must be dense.
  View allocate(DeviceState& device, const Shape& shape, const Strides& strides, DType dtype);
  View allocate(DeviceState& device, const Shape& shape, DType dtype) {
    return allocate(device, shape, contiguous_strides(shape), dtype);
  }
  /// New elements that hold a copy of the host's.
  View upload(DeviceState& device, const void* values, const Shape& shape, DType dtype);

  /// All operands must be on `device`. Falls back if the backend refuses.
  void run(DeviceState& device, const Launch& launch);
  /// The fast path for eager code on the host, where a map of as many elements has the same kernel in any shape.
  void run(const DenseMap& map);
  /// Copies one contiguous vector to another of its size and dtype, on a different device.
  void transfer(const View& to, const View& from);
  /// The last part of `transfer`, which enqueues it. One side is the host, and `context` is the other's.
  void transfer_now(StreamContext& context, const View& to, const View& from);
  /// Raw copies count their bytes, and leave ordering against other streams to the caller.
  void upload_bytes(StreamContext& context, void* to, const void* from, std::size_t bytes);
  void download_bytes(StreamContext& context, void* to, const void* from, std::size_t bytes);
  void count_launches(const DeviceState& device, std::uint64_t kernels, std::uint64_t graphs = 0) noexcept;
  void note_decomposition() noexcept { count(Decompositions); }
  /// Counts it and warns once; throws in strict mode.
  void note_round_trip(const DeviceState& device, const char* op, const std::string& refusal);

  void synchronize();
  SessionReport report() const;
  void reset_report();

  /// The generator: a key and a call counter, on the device from its first use.
  struct Random {
    std::mutex mutex;
    std::optional<std::uint64_t> seed;
    View state;
  };
  Random random;

  /// State that a layer above keeps with the session, and alone knows the type of.
  struct Attachment {
    mutable std::mutex mutex;
    std::shared_ptr<const void> state;
  };
  Attachment mixed_precision;

  /// The `DeviceSession` objects alive. Tapes and plans keep a session too, but do not keep it current.
  std::atomic<int> handles = 0;

 private:
  struct alignas(8) PackedOptions {
    SessionOptions values;
  };
  struct alignas(2) PackedAutocast {
    std::optional<DType> dtype;
  };
  enum Counter : std::uint8_t {
    DeviceLaunches,
    OtherLaunches,
    Decompositions,
    GraphLaunches,
    Uploads,
    UploadedBytes,
    Downloads,
    DownloadedBytes,
    CounterCount
  };

  StreamContext& other_context(DeviceState& device);
  [[gnu::noinline]] void run_now(DeviceState& device, const Launch& launch);
  /// As any launch, and keeps its kernel under the map's `key`.
  [[gnu::noinline]] void run_in_full(const DenseMap& map, const LaunchKey& key);
  void count(Counter counter, std::uint64_t amount = 1) noexcept {
    counters_[counter].fetch_add(amount, std::memory_order_relaxed);
  }

  StreamContext own_context_;
  std::string reason_;
  std::atomic<PackedOptions> options_;
  std::array<std::atomic<std::uint64_t>, CounterCount> counters_{};
  mutable std::mutex mutex_;
  std::list<StreamContext> other_contexts_;
  std::vector<SessionReport::Fallback> fallbacks_;
  std::atomic<PackedAutocast> autocast_{PackedAutocast{}};
};

Session& current_session();

}  // namespace tenon::detail
