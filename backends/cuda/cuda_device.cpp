// The plug-in: a CUDA card as a `BackendDevice`.

#include "backends/cuda/attention_choice.hpp"
#include "backends/cuda/autotuner.hpp"
#include "backends/cuda/cublaslt_matmul.hpp"
#include "backends/cuda/cudnn_link.hpp"
#include "backends/cuda/cufft_call.hpp"
#include "backends/cuda/cusolver_call.hpp"
#include "backends/cuda/function_table.hpp"
#include "backends/cuda/graph.hpp"
#include "backends/cuda/kernel.hpp"
#include "backends/cuda/timestamp.hpp"
#include "backends/cuda/user_call.hpp"
#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/windows.hpp"

#include <bit>
#include <gsl/narrow>
#include <numeric>

namespace tenon::detail::cuda {
namespace {

using backend::Direction;
using backend::Prepared;
using backend::Stream;

CUdeviceptr device_address(const void* memory) { return std::bit_cast<CUdeviceptr>(memory); }

/// Timing could pick another kernel in another run, and so another order of rounding.
bool is_tuned(const Op& op) { return op.is_replayed && !op.deterministic; }

class CudaDevice final : public BackendDevice {
 public:
  explicit CudaDevice(int ordinal)
      : card_(std::make_shared<Card>(ordinal)), functions_(card_), autotuner_(card_, *this) {}

  DeviceInfo info() const override {
    DeviceInfo info = card_->facts();
    try {
      const ContextScope scope(*card_);
      std::size_t total = 0;
      TENON_CUDA(cuMemGetInfo, &info.free_memory, &total);
    } catch (const DeviceError&) {
      info.free_memory = 0;  // A card that is too old, or that another process holds, is still listed.
    }
    return info;
  }

  void* allocate(std::size_t bytes) override {
    if (bytes > card_->facts().total_memory) return nullptr;
    const ContextScope scope(*card_);
    CUdeviceptr memory = 0;
    const CUresult result = TENON_DRIVER(cuMemAlloc)(&memory, std::max<std::size_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(result, "cuMemAlloc");
    return std::bit_cast<void*>(memory);
  }

  void free(void* memory) noexcept override {
    clean_up(*card_, [&] { TENON_DRIVER(cuMemFree)(device_address(memory)); });
  }

  void copy(void* to, const void* from, std::size_t bytes, Direction direction, Stream* stream) override {
    const ContextScope scope(*card_);
    CUstream handle = CudaStream::of(stream).handle();
    switch (direction) {
      case Direction::HostToDevice: return TENON_CUDA(cuMemcpyHtoDAsync, device_address(to), from, bytes, handle);
      case Direction::DeviceToHost: return TENON_CUDA(cuMemcpyDtoHAsync, to, device_address(from), bytes, handle);
      case Direction::DeviceToDevice:
        return TENON_CUDA(cuMemcpyDtoDAsync, device_address(to), device_address(from), bytes, handle);
    }
  }

  void synchronize(Stream* stream) override { CudaStream::of(stream).synchronize(); }

  /// For the kinds that the compiler makes, which no library would take.
  bool surely_refuses(const Op& op) const override {
    const bool is_fused = has_epilogue(op.kind) || op.kind == OpKind::Chain || op.kind == OpKind::RowsAndColumnSums;
    return is_fused && !Recipe(op, limits()).refusal.empty();
  }

  Prepared prepare(const Op& op) override {
    if (attention_.prefers_cudnn(op)) {
      if (Prepared prepared = prepare_with_cudnn(op); prepared.kernel) return prepared;
    }
    if (is_of_volumes(op.kind)) return prepare_with_cudnn(op);
    if (op.kind == OpKind::User) return prepare_user_call(op);
    Recipe recipe(op, limits());
    if (!recipe.refusal.empty()) {
      const bool is_for_cudnn = is_convolution(op.kind) && !has_epilogue(op.kind);
      return is_for_cudnn ? prepare_with_cudnn(op) : Prepared{.refusal = recipe.refusal};
    }
    const auto kernel = std::make_shared<CudaKernel>();
    if (recipe.library_matmul) {
      const ContextScope scope(*card_);
      const auto& library = cublaslt_.get([&] { return create_cublaslt(card_); });
      std::optional<CublasLtMatmul> product = CublasLtMatmul::plan(library, *recipe.library_matmul, is_tuned(op));
      if (!product) return {.refusal = "cuBLASLt has no kernel for these sizes and strides"};
      if (is_tuned(op)) autotuner_.tune(*product, op);
      if (product->addend() != CublasLtMatmul::Addend::InOutput) recipe.calls.clear();
      recipe.workspace_bytes = product->workspace_bytes();
      kernel->library_call = std::make_shared<CublasLtMatmul>(*product);
    }
    if (recipe.library_step && op.kind == OpKind::Fft) {
      kernel->library_call = plan_with_cufft(card_, op, recipe, recipe.library_step->slots);
    } else if (recipe.library_step) {
      const auto& handles = solver_.get([&] { return create_solver_handles(card_); });
      kernel->library_call = plan_with_cusolver(handles, op, recipe, recipe.library_step->slots);
    }
    for (Call& call : recipe.calls) {
      const bool is_later = recipe.library_step && kernel->calls.size() == recipe.library_step->position;
      (is_later ? kernel->later_calls : kernel->calls).push_back(load(std::move(call)));
    }
    return {kernel, recipe.workspace_bytes};
  }

  void launch(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace,
              Stream* stream) override {
    const ContextScope scope(*card_);
    CudaKernel::of(kernel).launch(arguments, workspace, CudaStream::of(stream));
  }

  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(card_); }
  std::unique_ptr<backend::Event> create_event() override { return std::make_unique<CudaEvent>(card_); }
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override { return allocate_mapped(card_, bytes); }

  std::unique_ptr<backend::Segment> capture(std::span<const backend::SegmentStep> steps, Stream* stream) override {
    return make_graph(card_, steps, CudaStream::of(stream), [this](std::int64_t bytes) {
      return load(Recipe(zero_fill(uint8, bytes), limits()).calls.at(0));
    });
  }

  void* native_handle(std::string_view name, Stream* stream) override {
    if (name == "context") return card_->context();
    if (stream == nullptr) return nullptr;
    if (name == "stream") return CudaStream::of(stream).handle();
    return name == "cublas" ? CudaStream::of(stream).cublas_handle() : nullptr;
  }

  bool redirect(Stream& stream, std::optional<void*> native) override {
    CudaStream::of(&stream).redirect(native);
    return true;
  }

  bool can_address(const void* address) const override {
    const ContextScope scope(*card_);
    CUdeviceptr seen = 0;
    const CUresult result =
        TENON_DRIVER(cuPointerGetAttribute)(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, device_address(address));
    if (result == CUDA_ERROR_INVALID_VALUE) return false;
    check(result, "cuPointerGetAttribute");
    return seen == device_address(address);
  }

  std::unique_ptr<backend::Timestamp> timestamp(Stream& stream) override {
    return std::make_unique<CudaTimestamp>(card_, CudaStream::of(&stream));
  }

  /// Those of an H100, for each multiprocessor. Other cards have roughly its ratios.
  backend::Speeds speeds() const override {
    const int processors = card_->facts().multiprocessors;
    return {.launch_seconds = 0.7e-6,
            .bytes_per_second = 2.3e10 * processors,
            .operations_per_second = 1e11 * processors,
            .row_cache_bytes = std::int64_t{card_->shared_bytes()} * cluster_blocks(),
            .row_workers = processors,
            .keeps_row_values = false,
            .sums_beside_maps = true,
            .has_atomic_adds = true,
            .runs_side_by_side = true,
            .sums_products = true,
            .fuses_convolutions = has_wgmma(),
            .interprets_programs = false,
            .tensor_core_alignment = 16};
  }

  bool prefers_channels_last(const backend::Window& window, DType dtype) const override {
    return is_half(dtype) || (dtype == float32 && window.groups > 1);
  }

  /// Tensor cores read 16 bytes of channels at a time, which the three colours of a network's input leave mostly empty.
  backend::Unfolding unfolding(const backend::Window& window, DType dtype, const Shape& images,
                               const Shape& result) const override {
    constexpr std::int64_t at_a_time = 8;
    constexpr std::int64_t large = 1 << 20;
    constexpr std::int64_t most_copies = 4;
    const backend::WindowAxis& along = window.along;
    const bool pays = is_half(dtype) && images[1] < at_a_time && along.stride > 1 &&
                      along.size <= most_copies * along.stride && element_count(result) >= large;
    if (!pays || convolves_directly(OpKind::Convolution, window, dtype, images, result)) return {};
    // Unfolding is over twice as fast where each window starts on 16 bytes, which is worth a few channels of zeros.
    const std::int64_t unit = at_a_time / std::gcd<std::int64_t>(along.stride, at_a_time);
    const std::int64_t aligned = ceil_div(images[1], unit) * unit;
    return {2 * aligned <= 3 * images[1] ? aligned : images[1], at_a_time};
  }

  std::string unusable_reason() const override { return card_->unusable_reason(); }

 private:
  CardLimits limits() const {
    return {card_->facts().multiprocessors, card_->shared_bytes(), has_wgmma(), cluster_blocks()};
  }
  /// The most that every card with clusters allows.
  int cluster_blocks() const { return card_->architecture() >= 90 ? 8 : 1; }
  bool has_wgmma() const { return card_->architecture() == 90; }

  LoadedCall load(Call call) {
    const std::array grid{gsl::narrow<unsigned>(call.blocks), gsl::narrow<unsigned>(call.tiles[0]),
                          gsl::narrow<unsigned>(call.tiles[1])};
    return {&functions_.function(call.source()),
            grid,
            gsl::narrow<unsigned>(call.threads),
            gsl::narrow<unsigned>(call.shared_bytes),
            call.is_cooperative,
            card_->architecture() >= 90 && !call.is_cooperative,
            call.course,
            std::move(call.words),
            std::move(call.bindings),
            std::move(call.alignments)};
  }

  static Prepared prepare_user_call(const Op& op) {
    if (!op.user_kernel->cuda) return {.refusal = "the KernelOp has no cuda function"};
    const auto kernel = std::make_shared<CudaKernel>();
    kernel->library_call = std::make_shared<UserCall>(op);
    kernel->is_users = true;
    return {kernel};
  }

  Prepared prepare_with_cudnn(const Op& op) {
    const auto [call, refusal] = plan_with_cudnn(card_, op);
    if (!call) return {.refusal = refusal};
    if (is_tuned(op)) autotuner_.tune(*call, op);
    const auto kernel = std::make_shared<CudaKernel>();
    kernel->library_call = call;
    return {kernel, call->workspace_bytes()};
  }

  SharedCard card_;
  FunctionTable functions_;
  Autotuner autotuner_;
  AttentionChoice attention_;
  Lazy<Owned<cublasLtHandle_t>> cublaslt_;
  Lazy<std::shared_ptr<SolverHandles>> solver_;
};

int count_devices() {
  const int count = start_driver();
  if (count > 0) require_nvrtc();
  return count;
}

std::shared_ptr<BackendDevice> open_device(int ordinal) { return std::make_shared<CudaDevice>(ordinal); }

std::vector<LibraryInfo> list_libraries() {
  const auto library = [](const char* name, std::string (*version)()) -> LibraryInfo {
    try {
      return {name, version()};
    } catch (const DeviceError& error) {
      return {name, error.what()};
    }
  };
  return {{"built with CUDA", toolkit_version()},
          library("the driver's CUDA", driver_version),
          library("NVRTC", nvrtc_version_text),
          library("cuBLASLt", cublaslt_version),
          library("cuDNN", cudnn_version)};
}

}  // namespace
}  // namespace tenon::detail::cuda

extern "C" TENON_API const tenon::backend::Plugin* tenon_backend_plugin() {
  static constexpr tenon::backend::Plugin plugin{.device_count = tenon::detail::cuda::count_devices,
                                                 .open = tenon::detail::cuda::open_device,
                                                 .libraries = tenon::detail::cuda::list_libraries};
  return &plugin;
}
