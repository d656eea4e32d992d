#pragma once

// What the constructors of layers share: checks of their arguments, and new parameters.

#include "core/fail.hpp"
#include "ops/creation.hpp"

namespace tenon::detail {

inline void require_layer_size(const char* layer, const char* name, std::int64_t size, std::int64_t least = 1) {
  // Far beyond any memory, and small enough to multiply by a count of gates.
  constexpr std::int64_t most = std::int64_t{1} << 48;
  if (size < least) fail<ValueError>("{}: {} must be at least {}, but is {}", layer, name, least, size);
  if (size > most) fail<ValueError>("{}: {} is too large at {}", layer, name, size);
}

inline void require_layer_probability(const char* layer, const char* name, double p) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>("{}: {} must lie in [0, 1], but is {}", layer, name, p);
}

/// Makes tensors with the dtype and device in a layer's options. Errors name the layer.
class ParameterMaker {
 public:
  template <class Options>
  ParameterMaker(const char* layer, const Options& options) : layer_(layer), options_{options.dtype, options.device} {
    require_inexact(layer, options.dtype, "the dtype");
  }

  Tensor constant(const Shape& shape, double value) const { return planned(shape).filled_with(value); }
  /// Undefined unless it is wanted.
  Tensor constant_if(bool is_wanted, const Shape& shape, double value) const {
    return is_wanted ? constant(shape, value) : Tensor();
  }
  Tensor uniform(const Shape& shape, double bound) const {
    return planned(shape).uninitialized().uniform_(-bound, bound);
  }
  Tensor normal(const Shape& shape) const { return planned(shape).uninitialized().normal_(); }

 private:
  NewTensor planned(const Shape& shape) const { return {layer_, shape, options_}; }

  const char* layer_;
  TensorOptions options_;
};

}  // namespace tenon::detail
