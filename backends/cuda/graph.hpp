#pragma once

// CUDA graphs, as segments of a compiled plan.

#include "backends/cuda/kernel.hpp"

#include <functional>

namespace tenon::detail::cuda {

/// Gives the launch that clears so many bytes at its only argument.
using ClearingLoader = std::function<LoadedCall(std::int64_t)>;

/// The steps as one CUDA graph, in which those that do not wait for each other run side by side.
std::unique_ptr<backend::Segment> make_graph(const SharedCard& card, std::span<const backend::SegmentStep> steps,
                                             const CudaStream& stream, const ClearingLoader& load_clearing);

}  // namespace tenon::detail::cuda
