#pragma once

// Initial values for parameters, and all parameters as one vector.

#include <tenon/tensor.hpp>

namespace tenon::nn {

/// All elements in order, joined. It is differentiable.
TENON_API Tensor parameters_to_vector(const TensorList& parameters);
/// Copies such a vector back, outside the tape. Throws `ShapeError` unless it has as many elements.
TENON_API void vector_to_parameters(const Tensor& vector, const TensorList& parameters);

// Each writes to `x` outside the tape, and returns it. Those that count fans take [out, in, ...].
namespace init {

enum class Nonlinearity : std::uint8_t { Linear, Sigmoid, Tanh, ReLU, LeakyReLU, SELU };
enum class FanMode : std::uint8_t { FanIn, FanOut };

TENON_API double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

TENON_API Tensor constant_(const Tensor& x, Scalar value);
TENON_API Tensor zeros_(const Tensor& x);
TENON_API Tensor ones_(const Tensor& x);
TENON_API Tensor eye_(const Tensor& x);
TENON_API Tensor uniform_(const Tensor& x, double low = 0, double high = 1);
TENON_API Tensor normal_(const Tensor& x, double mean = 0, double std = 1);
/// The bounds are values, not multiples of `std`.
TENON_API Tensor trunc_normal_(const Tensor& x, double mean = 0, double std = 1, double low = -2, double high = 2);
TENON_API Tensor xavier_uniform_(const Tensor& x, double gain = 1);
TENON_API Tensor xavier_normal_(const Tensor& x, double gain = 1);

struct KaimingOptions {
  double a = 0;  ///< The negative slope of a `LeakyReLU`.
  FanMode mode = FanMode::FanIn;
  Nonlinearity nonlinearity = Nonlinearity::LeakyReLU;
};
TENON_API Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options = {});
TENON_API Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options = {});

/// As [first axis, the rest], it gets orthonormal rows, or columns if those are fewer, times `gain`.
TENON_API Tensor orthogonal_(const Tensor& x, double gain = 1);

}  // namespace init
}  // namespace tenon::nn
