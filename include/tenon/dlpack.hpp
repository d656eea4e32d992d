#pragma once

// Tensors to and from other libraries, without a copy. Include any version of DLPack's own header to look inside these.

#include <tenon/error.hpp>
#include <tenon/tensor.hpp>

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tenon {

/// The elements of `x`, without its history, until the receiver calls the deleter. On a GPU it does not wait: they are
/// ready for work on the current session's stream. Throws `DeviceError` unless `x` is on the CPU or CUDA, and
/// `ValueError` if it is read-only, which only the versioned struct can say.
[[nodiscard]] TENON_API DLManagedTensor* to_dlpack(const Tensor& x);
[[nodiscard]] TENON_API DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x);

/// Takes `managed` over, and calls its deleter once the memory is not needed. On a GPU the elements must be ready for
/// work on the current session's stream. Throws as `from_blob` does, or for a dtype, device or major version that
/// Tenon lacks; the caller then still owns `managed`.
TENON_API Tensor from_dlpack(DLManagedTensor* managed);
TENON_API Tensor from_dlpack(DLManagedTensorVersioned* managed);

}  // namespace tenon
