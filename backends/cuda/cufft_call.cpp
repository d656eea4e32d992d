// Plans and enqueues cuFFT's transforms, in the pool's memory.

#include "backends/cuda/cufft_call.hpp"

#include "backends/cuda/kernel.hpp"
#include "core/fail.hpp"

#include <cufftXt.h>

#include <bit>
#include <gsl/util>

#define TENON_CUFFT(function, ...) require_cufft(TENON_IMPORT(cufft(), function)(__VA_ARGS__), #function)

namespace tenon::detail::cuda {
namespace {

using backend::FftType;

const SharedLibrary& cufft() {
  static const SharedLibrary library = toolkit_library("cuFFT", "cufft", CUFFT_VER_MAJOR);
  return library;
}

void require_cufft(cufftResult result, const char* function) {
  if (result == CUFFT_ALLOC_FAILED) fail<OutOfMemory>("{} found no memory on the card", function);
  if (result != CUFFT_SUCCESS) fail<DeviceError>("{} failed with cufftResult {}", function, static_cast<int>(result));
}

cufftType cufft_type(const Op& op) {
  const bool is_double = op.inputs[0].dtype == float64;
  if (op.fft_type == FftType::FromReal) return is_double ? CUFFT_D2Z : CUFFT_R2C;
  if (op.fft_type == FftType::ToReal) return is_double ? CUFFT_Z2D : CUFFT_C2R;
  return is_double ? CUFFT_Z2Z : CUFFT_C2C;
}

class CufftCall final : public LibraryCall {
 public:
  CufftCall(const SharedCard& card, const Op& op, Recipe& recipe, std::vector<Slot> slots)
      : slots_(std::move(slots)),
        direction_(op.fft_type == FftType::Forward || op.fft_type == FftType::FromReal ? CUFFT_FORWARD : CUFFT_INVERSE),
        complex_bytes_(2 * element_size(op.inputs[0].dtype)),
        input_bytes_(element_count(op.inputs[0].shape) * element_size(op.inputs[0].dtype)) {
    TENON_CUFFT(cufftCreate, &plan_);
    owner_ = own(card, &plan_, [plan = plan_](cufftHandle* /*member*/) { TENON_IMPORT(cufft(), cufftDestroy)(plan); });
    TENON_CUFFT(cufftSetAutoAllocation, plan_, 0);
    std::vector<long long> lengths(op.shape.begin() + 1, op.shape.end());
    std::size_t work_bytes = 0;
    TENON_CUFFT(cufftMakePlanMany64, plan_, static_cast<int>(lengths.size()), lengths.data(), nullptr, 1, 0, nullptr, 1,
                0, cufft_type(op), op.shape[0], &work_bytes);
    work_ = recipe.reserve(static_cast<std::int64_t>(work_bytes));
    workspace_bytes_ = recipe.workspace_bytes;
  }

  std::size_t workspace_bytes() const noexcept override { return workspace_bytes_; }

  void launch(std::span<const backend::Word> arguments, void* workspace, CUstream stream) const override {
    const Addresses addresses{arguments, workspace};
    auto input = std::bit_cast<CUdeviceptr>(addresses.value_of(slots_[0]).integer);
    // Even a real input must start as a complex number could. That is too rare to hold workspace for.
    CUdeviceptr aligned = 0;
    const auto release = gsl::finally([&] {
      if (aligned != 0) TENON_DRIVER(cuMemFreeAsync)(aligned, stream);
    });
    if (input % complex_bytes_ != 0) {
      TENON_CUDA(cuMemAllocAsync, &aligned, input_bytes_, stream);
      TENON_CUDA(cuMemcpyDtoDAsync, aligned, input, input_bytes_, stream);
      input = aligned;
    }
    const std::scoped_lock lock(mutex_);
    TENON_CUFFT(cufftSetStream, plan_, stream);
    if (std::cmp_less(work_.shift, workspace_bytes_))
      TENON_CUFFT(cufftSetWorkArea, plan_, addresses.value_of(work_).pointer());
    TENON_CUFFT(cufftXtExec, plan_, std::bit_cast<void*>(input), addresses.value_of(slots_[1]).pointer(), direction_);
  }

 private:
  std::vector<Slot> slots_;
  int direction_;
  std::size_t complex_bytes_;
  std::size_t input_bytes_;
  cufftHandle plan_ = 0;
  Owned<cufftHandle*> owner_;
  Slot work_;
  std::size_t workspace_bytes_ = 0;
  mutable std::mutex mutex_;  ///< The plan holds the stream and the workspace of one launch.
};

}  // namespace

std::shared_ptr<const LibraryCall> plan_with_cufft(const SharedCard& card, const Op& op, Recipe& recipe,
                                                   std::vector<Slot> slots) {
  const ContextScope scope(*card);
  return std::make_shared<CufftCall>(card, op, recipe, std::move(slots));
}

}  // namespace tenon::detail::cuda
