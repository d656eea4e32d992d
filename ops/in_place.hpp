#pragma once

// The in-place forms that write directly. Users have them as methods, by scripts/make_methods.py. The other operands
// broadcast to the shape of `x`, and may overlap it.

#include "autograd/tensor_impl.hpp"

#include <tenon/ops/indexing.hpp>

namespace tenon::detail {

inline const Tensor& tensor_of(const TensorMethods& methods) noexcept { return static_cast<const Tensor&>(methods); }

/// For any other op: writes what `compute` makes of the first of `operands` to that.
const Tensor& updated(const char* op, const Operands& operands, const std::function<Tensor(const Tensor&)>& compute);

const Tensor& copy_(const Tensor& x, const Tensor& source);
const Tensor& fill_(const Tensor& x, const TensorOrScalar& value);
const Tensor& zero_(const Tensor& x);
const Tensor& add_(const Tensor& x, const TensorOrScalar& other, const AddOptions& options = {});
const Tensor& sub_(const Tensor& x, const TensorOrScalar& other, const AddOptions& options = {});
const Tensor& mul_(const Tensor& x, const TensorOrScalar& other);
const Tensor& div_(const Tensor& x, const TensorOrScalar& other);
const Tensor& pow_(const Tensor& x, const TensorOrScalar& exponent);
const Tensor& floor_divide_(const Tensor& x, const TensorOrScalar& other);
const Tensor& remainder_(const Tensor& x, const TensorOrScalar& other);
const Tensor& neg_(const Tensor& x);
const Tensor& relu_(const Tensor& x);
const Tensor& clamp_(const Tensor& x, const std::optional<TensorOrScalar>& min,
                     const std::optional<TensorOrScalar>& max = {});
const Tensor& masked_fill_(const Tensor& x, const Tensor& mask, const TensorOrScalar& value);
const Tensor& scatter_(const Tensor& x, std::int64_t axis, const Tensor& index, const TensorOrScalar& source);
const Tensor& scatter_add_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source);
const Tensor& index_add_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source,
                         const AddOptions& options = {});
const Tensor& index_copy_(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source);
const Tensor& index_put_(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                         const IndexPutOptions& options = {});
const Tensor& uniform_(const Tensor& x, double low = 0, double high = 1);
const Tensor& normal_(const Tensor& x, double mean = 0, double std = 1);
const Tensor& bernoulli_(const Tensor& x, double p = 0.5);
const Tensor& exponential_(const Tensor& x, double rate = 1);

}  // namespace tenon::detail
