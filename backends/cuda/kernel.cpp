// Binds addresses to a prepared op's launches, and enqueues them.

#include "backends/cuda/kernel.hpp"

namespace tenon::detail::cuda {
namespace {

using backend::Word;

Word value_of(Slot slot, const Addresses& addresses) {
  if (slot.kind == Slot::Kind::Argument) return addresses.arguments[slot.position];
  if (slot.kind == Slot::Kind::IndexErrors) return Word::of(addresses.index_errors);
  return {Word::of(addresses.workspace).integer + static_cast<std::int64_t>(slot.position)};
}

}  // namespace

LoadedCall::Parameter LoadedCall::parameter(const Addresses& addresses) const {
  Parameter bound;
  bound.append(words);
  for (const Binding& binding : bindings) bound[binding.word] = value_of(binding.slot, addresses).integer;
  return bound;
}

void CudaKernel::launch(const Addresses& addresses, CUstream stream) const {
  for (const LoadedCall& call : calls) {
    LoadedCall::Parameter parameter = call.parameter(addresses);
    void* address = parameter.data();
    const auto [x, y, z] = call.grid;
    if (call.is_cooperative) {
      TENON_CUDA(cuLaunchCooperativeKernel, call.function.get(), x, y, z, call.threads, 1, 1, call.shared_bytes, stream,
                 &address);
      continue;
    }
    TENON_CUDA(cuLaunchKernel, call.function.get(), x, y, z, call.threads, 1, 1, call.shared_bytes, stream, &address,
               nullptr);
  }
  if (library_call) library_call->launch(addresses.arguments, addresses.workspace, stream);
}

}  // namespace tenon::detail::cuda
