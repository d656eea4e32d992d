// The initial distributions of parameters, and their flattening.

#include "ops/composition.hpp"

#include <tenon/autograd.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/reductions.hpp>

#include <cmath>
#include <numbers>

namespace tenon::nn {

using namespace detail;

Tensor parameters_to_vector(const TensorList& parameters) {
  if (parameters.empty()) fail<ValueError>("parameters_to_vector: there are no parameters");
  TensorList flat;
  for (const Tensor& x : parameters) flat.push_back(x.flatten());
  return cat(flat);
}

void vector_to_parameters(const Tensor& vector, const TensorList& parameters) {
  Shape counts;
  std::int64_t total = 0;
  for (const Tensor& x : parameters) {
    counts.push_back(x.numel());
    total += x.numel();
  }
  if (vector.shape() != Shape{total})
    fail<ShapeError>("vector_to_parameters: the vector is {} but must be [{}]", vector.shape(), total);
  const NoGrad no_grad;
  const std::vector<Tensor> pieces = vector.split(counts);
  for (std::size_t i = 0; i < pieces.size(); ++i) parameters[i].copy_(pieces[i].reshape_as(parameters[i]));
}

namespace init {
namespace {

struct Fans {
  double in;
  double out;
};

Fans fans_of(const char* op, const Tensor& x) {
  if (x.dim() < 2) fail<ShapeError>("{}: shape {} needs at least 2 axes", op, x.shape());
  const std::int64_t taps = reduced_count(x.shape(), ~AxisMask{3});
  const auto fan = [&](std::int64_t axis) {
    return static_cast<double>(std::max<std::int64_t>(x.size(axis) * taps, 1));
  };
  return {fan(1), fan(0)};
}

double xavier_deviation(const char* op, const Tensor& x, double gain) {
  const Fans fans = fans_of(op, x);
  return gain * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_deviation(const char* op, const Tensor& x, const KaimingOptions& options) {
  const Fans fans = fans_of(op, x);
  return calculate_gain(options.nonlinearity, options.a) /
         std::sqrt(options.mode == FanMode::FanIn ? fans.in : fans.out);
}

Tensor uniform_with_deviation(const Tensor& x, double deviation) {
  return init::uniform_(x, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

Tensor written(const Tensor& x, const Tensor& values) {
  const NoGrad no_grad;
  return x.copy_(values);
}

/// Gram-Schmidt by halves, so that nearly all its work is in matmuls. A second projection removes the first one's
/// rounding.
Tensor orthonormal_rows(const Tensor& rows) {
  if (rows.size(0) < 2) return rows / norm(rows);
  const Tensor first = orthonormal_rows(rows.slice(0, 0, rows.size(0) / 2));
  Tensor rest = rows.slice(0, first.size(0));
  for (int pass = 0; pass < 2; ++pass) rest = rest - matmul(linear(rest, first), first);
  return cat({first, orthonormal_rows(rest)});
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  switch (nonlinearity) {
    case Nonlinearity::Tanh: return 5.0 / 3;
    case Nonlinearity::ReLU: return std::numbers::sqrt2;
    case Nonlinearity::LeakyReLU: return std::sqrt(2 / (1 + negative_slope * negative_slope));
    case Nonlinearity::SELU: return 0.75;
    case Nonlinearity::Linear:
    case Nonlinearity::Sigmoid: break;
  }
  return 1;
}

Tensor constant_(const Tensor& x, Scalar value) {
  const NoGrad no_grad;
  return x.fill_(value);
}

Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
Tensor ones_(const Tensor& x) { return constant_(x, 1); }

Tensor eye_(const Tensor& x) {
  if (x.dim() != 2) fail<ShapeError>("eye_: shape {} is no matrix", x.shape());
  return written(x, eye(x.size(0), x.size(1), x.options()));
}

Tensor uniform_(const Tensor& x, double low, double high) {
  const NoGrad no_grad;
  return x.uniform_(low, high);
}

Tensor normal_(const Tensor& x, double mean, double std) {
  const NoGrad no_grad;
  return x.normal_(mean, std);
}

Tensor trunc_normal_(const Tensor& x, double mean, double std, double low, double high) {
  if (!(std > 0 && low < high))
    fail<ValueError>("trunc_normal_: std {} must be positive, and {} less than {}", std, low, high);
  require_floating("trunc_normal_", x.dtype());
  const double scale = std * std::numbers::sqrt2;
  const Tensor shares =
      empty_like(x, {.dtype = float64}).uniform_(std::erf((low - mean) / scale), std::erf((high - mean) / scale));
  return written(x, clamp(erfinv(shares) * scale + mean, low, high));
}

Tensor xavier_uniform_(const Tensor& x, double gain) {
  return uniform_with_deviation(x, xavier_deviation("xavier_uniform_", x, gain));
}

Tensor xavier_normal_(const Tensor& x, double gain) {
  return init::normal_(x, 0, xavier_deviation("xavier_normal_", x, gain));
}

Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options) {
  return uniform_with_deviation(x, kaiming_deviation("kaiming_uniform_", x, options));
}

Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options) {
  return init::normal_(x, 0, kaiming_deviation("kaiming_normal_", x, options));
}

Tensor orthogonal_(const Tensor& x, double gain) {
  fans_of("orthogonal_", x);
  require_floating("orthogonal_", x.dtype());
  if (x.numel() == 0) return x;
  const std::int64_t rows = x.size(0);
  const std::int64_t columns = x.numel() / rows;
  const Tensor basis =
      orthonormal_rows(randn({std::min(rows, columns), std::max(rows, columns)}, {float64, x.device()}));
  return written(x, (rows > columns ? basis.t() : basis).reshape_as(x) * gain);
}

}  // namespace init

}  // namespace tenon::nn
