#pragma once

// A Fourier transform that cuFFT runs.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/library_call.hpp"
#include "kernels/cuda/recipe.hpp"

namespace tenon::detail::cuda {

/// The library's step of the recipe, to which it adds its own workspace. Loads cuFFT, or throws `DeviceError`.
std::shared_ptr<const LibraryCall> plan_with_cufft(const SharedCard& card, const Op& op, Recipe& recipe,
                                                   std::vector<Slot> slots);

}  // namespace tenon::detail::cuda
