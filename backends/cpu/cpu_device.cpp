// The CPU as a backend, and its thread counts.

#include <tenon/backend/cpu_device.hpp>

#include "core/fail.hpp"
#include "kernels/cpu/gemm/blas_threads.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/side_by_side.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <cblas.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace tenon {
namespace {

using backend::OpKind;
using backend::Prepared;
using backend::Word;

struct BatchKernel final : detail::cpu::Kernel {
  std::vector<std::pair<Prepared, std::size_t>> members;  ///< Each with its number of arguments.

  void run(const Word* arguments, void* workspace) const override {
    // A part at a time, so that a real-time step allocates nothing.
    std::array<detail::cpu::BoundKernel, 128> calls;
    std::size_t waiting = 0;
    for (const auto& [member, count] : members) {
      if (member.workspace_bytes > 0) {
        detail::cpu::run(member, arguments, workspace);
      } else {
        calls[waiting++] = {&detail::cpu::kernel_of(member), arguments, nullptr};
      }
      arguments += count;
      if (waiting == calls.size()) detail::cpu::run_side_by_side({calls.data(), std::exchange(waiting, 0)});
    }
    detail::cpu::run_side_by_side({calls.data(), waiting});
  }
};

struct UserCall final : detail::cpu::Kernel {
  explicit UserCall(backend::Op described) : op(std::move(described)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    user->cpu(op, {arguments, detail::argument_count(op)}, nullptr);
  }

  backend::Op op;
  std::shared_ptr<const backend::UserKernel> user = op.user_kernel->shared_from_this();
};

Prepared prepare_batch(CpuDevice& device, const backend::Op& op) {
  auto batch = std::make_shared<BatchKernel>();
  std::size_t workspace = 0;
  batch->operations = 0;
  for (const backend::Op& member : op.members) {
    Prepared prepared = device.CpuDevice::prepare(member);
    if (!prepared.kernel) return prepared;
    workspace = std::max(workspace, prepared.workspace_bytes);
    batch->operations += std::min(detail::cpu::kernel_of(prepared).operations, INT64_MAX - batch->operations);
    batch->members.emplace_back(std::move(prepared), detail::argument_count(member));
  }
  return {std::move(batch), workspace};
}

std::size_t page_bytes(int pages_name) { return static_cast<std::size_t>(sysconf(pages_name) * sysconf(_SC_PAGESIZE)); }

std::string processor_name() {
  const std::string_view own = detail::cpu::instruction_set_name();
  return detail::text("CPU with {}{}OpenBLAS's {} kernels", own, own.empty() ? "" : " and ", openblas_get_corename());
}

void check_thread_count(const char* op, int count) {
  if (count < 1) detail::fail<ValueError>("{}: the count must be at least 1, not {}", op, count);
}

}  // namespace

DeviceInfo CpuDevice::info() const {
  return {.id = "cpu",
          .name = processor_name(),
          .total_memory = page_bytes(_SC_PHYS_PAGES),
          .free_memory = page_bytes(_SC_AVPHYS_PAGES),
          .multiprocessors = detail::cpu::available_cores()};
}

void* CpuDevice::allocate(std::size_t bytes) {
  // Overcommit would grant more than the machine has, and the kernel would kill the host once it was written to.
  static const std::size_t installed = page_bytes(_SC_PHYS_PAGES);
  return bytes > installed ? nullptr : detail::cpu::allocate_aligned(bytes);
}

void CpuDevice::free(void* memory) noexcept { std::free(memory); }

void CpuDevice::copy(void* to, const void* from, std::size_t bytes, backend::Direction /*direction*/,
                     backend::Stream* /*stream*/) {
  std::memcpy(to, from, bytes);
}

void CpuDevice::synchronize(backend::Stream* /*stream*/) {}

Prepared CpuDevice::prepare(const backend::Op& op) {
  switch (op.kind) {
    case OpKind::Map:
    case OpKind::Reduce:
    case OpKind::Rows: return detail::cpu::prepare_program(op);
    case OpKind::Matmul: return detail::cpu::prepare_matmul(op);
    case OpKind::FusedMatmul: return detail::cpu::prepare_fused_matmul(op);
    case OpKind::Chain: return detail::cpu::prepare_chain(op);
    case OpKind::Recurrence: return detail::cpu::prepare_recurrence(op);
    case OpKind::Attention:
    case OpKind::AttentionBackward: return detail::cpu::prepare_attention(op);
    case OpKind::Gather:
    case OpKind::Scatter:
    case OpKind::ScatterMax:
    case OpKind::ScatterMin: return detail::cpu::prepare_indexing(op);
    case OpKind::Scan:
    case OpKind::FoldingScan: return detail::cpu::prepare_scan(op);
    case OpKind::Sort: return detail::cpu::prepare_sort(op);
    case OpKind::Linalg: return detail::cpu::prepare_linalg(op);
    case OpKind::Fft: return detail::cpu::prepare_fft(op);
    case OpKind::Batch: return prepare_batch(*this, op);
    case OpKind::FusedConvolution:
    case OpKind::FusedImageGradient:
    case OpKind::Convolution:
    case OpKind::ConvolutionImageGradient:
    case OpKind::ConvolutionWeightGradient: return detail::cpu::prepare_convolution(op);
    case OpKind::MaxPool:
    case OpKind::SumPool:
    case OpKind::SumPoolGradient: return detail::cpu::prepare_pooling(op);
    case OpKind::Resample:
    case OpKind::ResampleGradient: return detail::cpu::prepare_resampling(op);
    case OpKind::User:
      if (!op.user_kernel->cpu) return {.refusal = "the KernelOp has no cpu function"};
      return {std::make_shared<UserCall>(op)};
    default: return {.refusal = detail::text("no kernel for op kind {}", static_cast<int>(op.kind))};
  }
}

void CpuDevice::launch(const backend::Kernel& kernel, std::span<const Word> arguments, void* workspace,
                       backend::Stream* /*stream*/) {
  static_cast<const detail::cpu::Kernel&>(kernel).run(arguments.data(), workspace);
}

void set_num_threads(int count) {
  check_thread_count("set_num_threads", count);
  detail::cpu::set_thread_count(count);
}

int get_num_threads() noexcept { return detail::cpu::thread_count(); }

void set_num_blas_threads(int count) {
  check_thread_count("set_num_blas_threads", count);
  detail::cpu::set_blas_thread_count(count);
}

}  // namespace tenon
