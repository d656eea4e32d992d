// Binds addresses to a prepared op's launches, and enqueues them.

#include "backends/cuda/kernel.hpp"

namespace tenon::detail::cuda {

using backend::Word;

Word Addresses::value_of(Slot slot) const {
  if (slot.kind == Slot::Kind::Argument) return {arguments[slot.argument].integer + slot.shift};
  if (slot.kind == Slot::Kind::IndexErrors) return Word::of(index_errors);
  return {Word::of(workspace).integer + slot.shift};
}

LoadedCall::Parameter LoadedCall::parameter(const Addresses& addresses) const {
  Parameter bound;
  bound.append(words);
  for (const Binding& binding : bindings) bound[binding.word] = addresses.value_of(binding.slot).integer;
  return bound;
}

void LoadedCall::launch(const Addresses& addresses, CUstream stream) const {
  Parameter bound = parameter(addresses);
  void* address = bound.data();
  const auto [x, y, z] = grid;
  if (is_cooperative)
    return TENON_CUDA(cuLaunchCooperativeKernel, function.get(), x, y, z, threads, 1, 1, shared_bytes, stream,
                      &address);
  CUlaunchAttribute overlap{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig launch{x, y, z, threads, 1, 1, shared_bytes, stream, &overlap, may_start_early ? 1U : 0U};
  TENON_CUDA(cuLaunchKernelEx, &launch, function.get(), &address, nullptr);
}

void CudaKernel::launch(const Addresses& addresses, CUstream stream) const {
  for (const LoadedCall& call : calls) call.launch(addresses, stream);
  if (library_call) library_call->launch(addresses.arguments, addresses.workspace, stream);
  for (const LoadedCall& call : later_calls) call.launch(addresses, stream);
}

}  // namespace tenon::detail::cuda
