// Starts the NVIDIA driver, and keeps track of each card's primary context.

#include "backends/cuda/driver.hpp"

#include "core/fail.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>

namespace tenon::detail::cuda {
namespace {

constexpr int oldest_architecture = 80;
/// Code from any toolkit runs on every driver of the same major version; graphs need the calls of 12.4.
constexpr int oldest_driver = std::max(CUDA_VERSION / 1000 * 1000, 12040);

constexpr const char* driver_has_ended =
    "the NVIDIA driver has shut down as the program exits; finish GPU work before main returns";
constexpr const char* driver_is_inherited =
    "CUDA does not survive a fork, and was started before this process was forked; fork first, or exec in the child";

bool is_forked_child = false;

std::string version_text(int version) { return text("{}.{}", version / 1000, version % 1000 / 10); }

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  TENON_CUDA(cuDeviceGetAttribute, &value, which, device);
  return value;
}

}  // namespace

const SharedLibrary& driver() {
  static const SharedLibrary library("libcuda.so.1", "no NVIDIA driver is installed");
  return library;
}

void check(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_DEINITIALIZED) throw DeviceError(driver_has_ended);
  if (is_forked_child) throw DeviceError(driver_is_inherited);
  const char* reason = nullptr;
  TENON_DRIVER(cuGetErrorString)(result, &reason);
  const std::string message =
      text("{} failed: {} (CUDA error {})", function, reason != nullptr ? reason : "unknown", static_cast<int>(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw DeviceError(message);
}

int start_driver() {
  const CUresult started = TENON_DRIVER(cuInit)(0);
  if (started == CUDA_ERROR_NO_DEVICE) return 0;
  if (started == CUDA_ERROR_STUB_LIBRARY) fail<DeviceError>("libcuda.so.1 is the toolkit's stub, not an NVIDIA driver");
  check(started, "starting the NVIDIA driver");
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  int version = 0;
  TENON_CUDA(cuDriverGetVersion, &version);
  if (version < oldest_driver) {
    fail<DeviceError>("the NVIDIA driver supports CUDA {}, but this build needs {}; update the driver",
                      version_text(version), version_text(oldest_driver));
  }
  int count = 0;
  TENON_CUDA(cuDeviceGetCount, &count);
  return count;
}

std::string toolkit_version() { return version_text(CUDA_VERSION); }

std::string driver_version() {
  int version = 0;
  TENON_CUDA(cuDriverGetVersion, &version);
  return version_text(version);
}

Card::Card(int ordinal) {
  TENON_CUDA(cuDeviceGet, &device_, ordinal);
  std::array<char, 256> name{};
  TENON_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device_);
  facts_ = {.id = text("cuda:{}", ordinal),
            .name = name.data(),
            .compute_capability_major = attribute(device_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            .compute_capability_minor = attribute(device_, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            .multiprocessors = attribute(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            .warp_size = attribute(device_, CU_DEVICE_ATTRIBUTE_WARP_SIZE)};
  shared_bytes_ = attribute(device_, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  TENON_CUDA(cuDeviceTotalMem, &facts_.total_memory, device_);
}

Card::~Card() {
  if (context_.is_made() && unusable_reason().empty()) TENON_DRIVER(cuDevicePrimaryCtxRelease)(device_);
}

std::string Card::unusable_reason() const {
  if (is_forked_child) return driver_is_inherited;
  if (architecture() < oldest_architecture) {
    return text("{} ({}) has compute capability {}.{}, but Tenon needs 8.0 or newer", facts_.id, facts_.name,
                facts_.compute_capability_major, facts_.compute_capability_minor);
  }
  if (!context_.is_made()) return {};
  const Context& context = context_.made();
  unsigned long long id = 0;
  const CUresult result = TENON_DRIVER(cuCtxGetId)(context.handle, &id);
  if (result == CUDA_ERROR_DEINITIALIZED) return driver_has_ended;
  const bool is_reset = result == CUDA_SUCCESS
                            ? id != context.id
                            : result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT;
  if (!is_reset) return {};
  return text("{} has been reset, as by cudaDeviceReset, and has lost all of Tenon's memory; reset it only at the end",
              facts_.id);
}

CUcontext Card::context() const {
  if (const std::string reason = unusable_reason(); !reason.empty()) throw DeviceError(reason);
  const auto retain = [this] {
    Context context;
    TENON_CUDA(cuDevicePrimaryCtxRetain, &context.handle, device_);
    TENON_CUDA(cuCtxGetId, context.handle, &context.id);
    return context;
  };
  return context_.get(retain).handle;
}

ContextScope::ContextScope(const Card& card) {
  CUcontext wanted = card.context();
  CUcontext current = nullptr;
  TENON_CUDA(cuCtxGetCurrent, &current);
  pushed_ = current != wanted;
  if (pushed_) TENON_CUDA(cuCtxPushCurrent, wanted);
  TENON_DRIVER(cuThreadExchangeStreamCaptureMode)(&capture_mode_);
}

ContextScope::~ContextScope() {
  TENON_DRIVER(cuThreadExchangeStreamCaptureMode)(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) TENON_DRIVER(cuCtxPopCurrent)(&popped);
}

}  // namespace tenon::detail::cuda
