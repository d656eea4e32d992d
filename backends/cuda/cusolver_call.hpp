#pragma once

// The linear algebra that cuSOLVER and cuBLAS run.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/library_call.hpp"
#include "kernels/cuda/recipe.hpp"

namespace tenon::detail::cuda {

struct SolverHandles;

/// Loads cuSOLVER, or throws `DeviceError`. Threads may share the handles.
std::shared_ptr<SolverHandles> create_solver_handles(const SharedCard& card);

/// The library's step of the recipe, to which it adds its own workspace.
std::shared_ptr<const LibraryCall> plan_with_cusolver(const std::shared_ptr<SolverHandles>& handles, const Op& op,
                                                      Recipe& recipe, std::vector<Slot> slots);

}  // namespace tenon::detail::cuda
