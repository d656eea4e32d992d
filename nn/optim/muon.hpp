#pragma once

// The part of Muon's step that is not elementwise.

#include <tenon/optim/optimizers.hpp>

namespace tenon::detail {

/// Throws `ShapeError` for a parameter that is no matrix.
void check_matrices(const TensorList& parameters);
/// What the rate multiplies. `buffer` is the momentum before this step.
Tensor muon_direction(const Tensor& gradient, const Tensor& buffer, const TensorOrScalar& momentum,
                      const optim::MuonOptions& options);

}  // namespace tenon::detail
