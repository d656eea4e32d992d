// Runs NVRTC on the kernels of a list of ops.

#include "tests/backends/cuda/compile_kernels.hpp"

#include "backends/cuda/nvrtc.hpp"
#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"

#include <tenon/device.hpp>

#include <atomic>
#include <future>

namespace tenon::test {

using detail::cuda::KernelSource;

std::set<KernelSource> kernels_of(std::span<const backend::Op> ops, const detail::cuda::CardLimits& card) {
  std::set<KernelSource> kernels;
  for (const backend::Op& op : ops) {
    const detail::cuda::Recipe recipe(op, card);
    for (const detail::cuda::Call& call : recipe.calls) kernels.insert(call.source());
  }
  return kernels;
}

std::size_t compile_kernels(std::span<const backend::Op> ops, int architecture) {
  constexpr std::size_t kernels_in_unit = 16;  // They share the cost of reading the headers.
  std::vector<std::string> units;
  std::size_t count = 0;
  detail::cuda::CardLimits card = h100;
  card.has_wgmma = architecture == 90;
  if (architecture < 90) card.cluster_blocks = 1;
  for (const KernelSource& kernel : kernels_of(ops, card)) {
    if (count % kernels_in_unit == 0) units.emplace_back();
    units.back() += kernel.definition(detail::text("kernel_{}", count++));
  }
  const detail::cuda::Compiler compiler(architecture, detail::cuda::Compiler::Effort::OnlyCheck);
  in_parallel(units.size(), [&](std::size_t unit) { compiler.compile(units[unit]); });
  return count;
}

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& action) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(Device::cpu().info().multiprocessors);
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (std::size_t item = next++; item < count; item = next++) action(item);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace tenon::test
