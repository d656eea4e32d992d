// Binds addresses to a prepared op's launches, and enqueues them.

#include "backends/cuda/kernel.hpp"

namespace tenon::detail::cuda {

using backend::Word;

Word Addresses::value_of(Slot slot) const {
  if (slot.kind == Slot::Kind::Argument) return {arguments[slot.argument].integer + slot.shift};
  if (slot.kind == Slot::Kind::IndexErrors) return Word::of(index_errors);
  if (slot.kind == Slot::Kind::FirstBlock) return {goes_backwards ? slot.shift : 0};
  return {Word::of(workspace).integer + slot.shift};
}

LoadedCall::Parameter LoadedCall::parameter(const Addresses& addresses) const {
  Parameter bound;
  bound.append(words);
  for (const Binding& binding : bindings) bound[binding.word] = addresses.value_of(binding.slot).integer;
  return bound;
}

CUfunction LoadedCall::function_for(const Parameter& bound) const {
  std::int64_t remainders = 0;
  for (const auto [word, bytes] : alignments) remainders |= bound[word] & (bytes - 1);
  return function->form(remainders == 0).get();
}

void LoadedCall::launch(const Addresses& addresses, CUstream stream) const {
  Parameter bound = parameter(addresses);
  void* address = bound.data();
  const auto [x, y, z] = grid;
  if (is_cooperative)
    return TENON_CUDA(cuLaunchCooperativeKernel, function_for(bound), x, y, z, threads, 1, 1, shared_bytes, stream,
                      &address);
  CUlaunchAttribute overlap{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig launch{x, y, z, threads, 1, 1, shared_bytes, stream, &overlap, may_start_early ? 1U : 0U};
  TENON_CUDA(cuLaunchKernelEx, &launch, function_for(bound), &address, nullptr);
}

void CudaKernel::launch(std::span<const Word> arguments, void* workspace, CudaStream& stream) const {
  const auto launch_all = [&](const std::vector<LoadedCall>& all) {
    for (const LoadedCall& call : all)
      call.launch({arguments, workspace, stream.index_errors(), stream.shuttle().next(call.course)}, stream.handle());
  };
  launch_all(calls);
  if (!library_call) return;
  library_call->launch(arguments, workspace, stream.handle());
  stream.shuttle().next(Course::Forwards);
  launch_all(later_calls);
}

}  // namespace tenon::detail::cuda
