#pragma once

// Host memory for tensors and for kernels' scratch.

#include <cstddef>
#include <cstdint>

namespace tenon::detail::cpu {

/// For `std::free`: aligned to 64 bytes or more, and on huge pages if it is large. Null if there is not enough.
void* allocate_aligned(std::size_t bytes) noexcept;

/// A chain, the kernels that it calls, and the `GemmRunner` and programs that those call each keep their values apart.
enum class ScratchUse : std::uint8_t { Packing, Kernel, Chain, Sweeps };

/// Memory that the calling thread keeps until it ends, valid until its next call for the same use. A workspace will not
/// do, since the number of threads may change after `prepare`. Throws `OutOfMemory`.
void* thread_scratch(ScratchUse use, std::size_t bytes);

}  // namespace tenon::detail::cpu
