#pragma once

// CUDA graphs, as segments of a compiled plan.

#include "backends/cuda/stream.hpp"

namespace tenon::detail::cuda {

/// The steps as one CUDA graph, in which those that do not wait for each other run side by side.
std::unique_ptr<backend::Segment> make_graph(const SharedCard& card, std::span<const backend::SegmentStep> steps,
                                             const CudaStream& stream);

}  // namespace tenon::detail::cuda
