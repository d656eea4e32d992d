#pragma once

// A backend with a GPU's habits, for testing without one.

#include <tenon/backend/cpu_device.hpp>
#include <tenon/session.hpp>

#include "tests/support/address_space.hpp"

#include <functional>
#include <mutex>
#include <vector>

namespace tenon::test {

using OpKinds = std::vector<backend::OpKind>;

OpKinds composite_kinds();
OpKinds all_kinds();

struct TestBackendOptions {
  OpKinds refused{};
  bool captures = true;  ///< Whether it takes over the segments of a compiled plan.
  std::size_t capacity = std::size_t{1} << 30;
  std::function<void(const backend::Op&)> on_prepare{};
  std::string id = "test:0";
};

struct TestBackendCounters {
  int allocations = 0;
  int frees = 0;
  int pinned_allocations = 0;
  int streams = 0;
  int uploads = 0;
  int downloads = 0;
  int prepares = 0;
  int launches = 0;  ///< Kernels enqueued one by one.
  int executed = 0;  ///< Kernels that have run, those of segments too.
  int captures = 0;
  int segment_launches = 0;
  int synchronizations = 0;  ///< Times that the host waited for a stream.
  int bad_accesses = 0;      ///< Addresses outside every live allocation.
};

/// A GPU's habits without a GPU: its own address space, and streams that run as late as they are allowed to, so that
/// a missing wait gives a wrong value every time.
class TestBackend final : public BackendDevice {
 public:
  explicit TestBackend(TestBackendOptions options = {}) : options_(std::move(options)) {}

  TestBackendCounters counters() const;
  /// The next `count` allocations find no memory.
  void fail_allocations(int count);
  /// After `successes` more launches, one throws `DeviceError`.
  void fail_launch_after(int successes);
  /// A copy that writes to this device address counts as a bad access.
  void forbid_writes(const void* address);
  /// Where the host finds bytes [begin, end) from a device address, for a task on one of its streams.
  std::byte* translate(const void* address, std::int64_t begin, std::int64_t end, const std::string& user);

  DeviceInfo info() const override;
  void* allocate(std::size_t bytes) override;
  void free(void* memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, backend::Direction direction,
            backend::Stream* stream) override;
  void synchronize(backend::Stream* stream) override;
  backend::Prepared prepare(const backend::Op& op) override;
  void launch(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace,
              backend::Stream* stream) override;
  std::unique_ptr<backend::Stream> create_stream() override;
  std::unique_ptr<backend::Event> create_event() override;
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override;
  std::unique_ptr<backend::Segment> capture(std::span<const backend::SegmentStep> steps,
                                            backend::Stream* stream) override;
  void* native_handle(std::string_view name, backend::Stream* stream) override;
  bool redirect(backend::Stream& stream, std::optional<void*> native) override;
  bool can_address(const void* address) const override;
  bool surely_refuses(const backend::Op& op) const override;
  bool prefers_channels_last(const backend::Window& /*window*/, DType /*dtype*/) const override { return true; }
  /// Those of a large card, with a host so quick that even small kernels get streams of their own.
  backend::Speeds speeds() const override {
    return {0.7e-6, 3e12, 2e13, 64, 227 << 10, 132, false, true, true, true, true, false, false, 16, 0};
  }
  backend::Unfolding unfolding(const backend::Window& window, DType dtype, const Shape& images,
                               const Shape& /*result*/) const override {
    const bool unfolds = detail::is_half(dtype) && images[1] < 8 && window.along.stride > 1;
    return {unfolds ? images[1] + images[1] / 3 : 0, 8};
  }

 private:
  using Task = std::function<void()>;

  Task bind(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace);

  const TestBackendOptions options_;
  mutable std::mutex mutex_;
  CpuDevice cpu_;
  AddressSpace memory_;
  TestBackendCounters counters_;
  const void* forbidden_ = nullptr;
  int failing_allocations_ = 0;
  int launches_before_failure_ = -1;
};

/// A test backend and the `Device` over it.
struct TestDevice {
  explicit TestDevice(TestBackendOptions options = {})
      : backend(std::make_shared<TestBackend>(std::move(options))), device(backend) {}

  std::shared_ptr<TestBackend> backend;
  Device device;
};

/// A `TestDevice` with a session on it.
struct TestSession : TestDevice {
  explicit TestSession(const SessionOptions& options = {}, TestBackendOptions backend_options = {})
      : TestDevice(std::move(backend_options)), session(device, options) {}

  DeviceSession session;
};

}  // namespace tenon::test
