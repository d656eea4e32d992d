#pragma once

// A single value in place of options, and sizes without braces.
// Written by scripts/make_methods.py; change the op's declaration, not this file.

// clang-format off
#include <tenon/ops/activations.hpp>
#include <tenon/ops/attention.hpp>
#include <tenon/ops/bitwise.hpp>
#include <tenon/ops/complex.hpp>
#include <tenon/ops/convolution.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/distances.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/losses.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/pooling.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/reductions.hpp>
#include <tenon/ops/searching.hpp>
#include <tenon/ops/shapes.hpp>
#include <tenon/ops/views.hpp>

namespace tenon {

template <std::same_as<DType> T> Tensor tensor(const detail::NestedList& values, T dtype) { return tensor(values, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor tensor(const detail::NestedList& values, T device) { return tensor(values, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor empty(const Shape& shape, T dtype) { return empty(shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor empty(const Shape& shape, T device) { return empty(shape, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor empty(T... sizes) { return empty(Shape{sizes...}); }
template <std::same_as<DType> T> Tensor empty_strided(const Shape& shape, const Strides& strides, T dtype) { return empty_strided(shape, strides, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor empty_strided(const Shape& shape, const Strides& strides, T device) { return empty_strided(shape, strides, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor zeros(const Shape& shape, T dtype) { return zeros(shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor zeros(const Shape& shape, T device) { return zeros(shape, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor zeros(T... sizes) { return zeros(Shape{sizes...}); }
template <std::same_as<DType> T> Tensor ones(const Shape& shape, T dtype) { return ones(shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor ones(const Shape& shape, T device) { return ones(shape, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor ones(T... sizes) { return ones(Shape{sizes...}); }
template <std::same_as<DType> T> Tensor full(const Shape& shape, Scalar value, T dtype) { return full(shape, value, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor full(const Shape& shape, Scalar value, T device) { return full(shape, value, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor empty_like(const Tensor& x, T dtype) { return empty_like(x, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor empty_like(const Tensor& x, T device) { return empty_like(x, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor zeros_like(const Tensor& x, T dtype) { return zeros_like(x, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor zeros_like(const Tensor& x, T device) { return zeros_like(x, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor ones_like(const Tensor& x, T dtype) { return ones_like(x, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor ones_like(const Tensor& x, T device) { return ones_like(x, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor full_like(const Tensor& x, Scalar value, T dtype) { return full_like(x, value, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor full_like(const Tensor& x, Scalar value, T device) { return full_like(x, value, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor arange(Scalar stop, T dtype) { return arange(stop, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor arange(Scalar stop, T device) { return arange(stop, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor arange(Scalar start, Scalar stop, T dtype) { return arange(start, stop, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor arange(Scalar start, Scalar stop, T device) { return arange(start, stop, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor arange(Scalar start, Scalar stop, Scalar step, T dtype) { return arange(start, stop, step, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor arange(Scalar start, Scalar stop, Scalar step, T device) { return arange(start, stop, step, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor linspace(double start, double stop, std::int64_t count, T dtype) { return linspace(start, stop, count, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor linspace(double start, double stop, std::int64_t count, T device) { return linspace(start, stop, count, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor logspace(double start, double stop, std::int64_t count, double base, T dtype) { return logspace(start, stop, count, base, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor logspace(double start, double stop, std::int64_t count, double base, T device) { return logspace(start, stop, count, base, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, T dtype) { return tril_indices(rows, columns, diagonal, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor tril_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, T device) { return tril_indices(rows, columns, diagonal, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, T dtype) { return triu_indices(rows, columns, diagonal, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor triu_indices(std::int64_t rows, std::int64_t columns, std::int64_t diagonal, T device) { return triu_indices(rows, columns, diagonal, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor eye(std::int64_t size, T dtype) { return eye(size, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor eye(std::int64_t size, T device) { return eye(size, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor eye(std::int64_t rows, std::int64_t columns, T dtype) { return eye(rows, columns, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor eye(std::int64_t rows, std::int64_t columns, T device) { return eye(rows, columns, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::flip(T... sizes) const { return flip(Axes{sizes...}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::repeat(T... sizes) const { return repeat(Shape{sizes...}); }
template <detail::Number T> Tensor index_add(const Tensor& x, std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) { return index_add(x, axis, index, source, AddOptions{.alpha = alpha}); }
template <detail::Number T> Tensor detail::TensorMethods::index_add(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) const { return index_add(axis, index, source, AddOptions{.alpha = alpha}); }
template <std::same_as<bool> T> Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) { return index_put(x, indices, values, IndexPutOptions{.accumulate = accumulate}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::index_put(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) const { return index_put(indices, values, IndexPutOptions{.accumulate = accumulate}); }
template <std::same_as<DType> T> Tensor softmax(const Tensor& x, std::int64_t axis, T dtype) { return softmax(x, axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::softmax(std::int64_t axis, T dtype) const { return softmax(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor log_softmax(const Tensor& x, std::int64_t axis, T dtype) { return log_softmax(x, axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::log_softmax(std::int64_t axis, T dtype) const { return log_softmax(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<bool> T> Tensor dropout(const Tensor& x, double p, T training) { return dropout(x, p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::dropout(double p, T training) const { return dropout(p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor dropout1d(const Tensor& x, double p, T training) { return dropout1d(x, p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::dropout1d(double p, T training) const { return dropout1d(p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor dropout2d(const Tensor& x, double p, T training) { return dropout2d(x, p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::dropout2d(double p, T training) const { return dropout2d(p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor dropout3d(const Tensor& x, double p, T training) { return dropout3d(x, p, DropoutOptions{.training = training}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::dropout3d(double p, T training) const { return dropout3d(p, DropoutOptions{.training = training}); }
template <detail::Number T> Tensor add(const TensorOrScalar& a, const TensorOrScalar& b, T alpha) { return add(a, b, AddOptions{.alpha = alpha}); }
template <detail::Number T> Tensor detail::TensorMethods::add(const TensorOrScalar& b, T alpha) const { return add(b, AddOptions{.alpha = alpha}); }
template <detail::Number T> Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b, T alpha) { return sub(a, b, AddOptions{.alpha = alpha}); }
template <detail::Number T> Tensor detail::TensorMethods::sub(const TensorOrScalar& b, T alpha) const { return sub(b, AddOptions{.alpha = alpha}); }
template <detail::Number T> Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, T value) { return addcmul(x, a, b, AddcmulOptions{.value = value}); }
template <detail::Number T> Tensor detail::TensorMethods::addcmul(const Tensor& a, const Tensor& b, T value) const { return addcmul(a, b, AddcmulOptions{.value = value}); }
template <detail::Number T> const Tensor& detail::TensorMethods::addcmul_(const Tensor& a, const Tensor& b, T value) const& { return addcmul_(a, b, AddcmulOptions{.value = value}); }
template <detail::Number T> Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, T value) { return addcdiv(x, a, b, AddcmulOptions{.value = value}); }
template <detail::Number T> Tensor detail::TensorMethods::addcdiv(const Tensor& a, const Tensor& b, T value) const { return addcdiv(a, b, AddcmulOptions{.value = value}); }
template <detail::Number T> const Tensor& detail::TensorMethods::addcdiv_(const Tensor& a, const Tensor& b, T value) const& { return addcdiv_(a, b, AddcmulOptions{.value = value}); }
template <std::same_as<DType> T> Tensor rand(const Shape& shape, T dtype) { return rand(shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor rand(const Shape& shape, T device) { return rand(shape, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor rand(T... sizes) { return rand(Shape{sizes...}); }
template <std::same_as<DType> T> Tensor rand_like(const Tensor& x, T dtype) { return rand_like(x, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor rand_like(const Tensor& x, T device) { return rand_like(x, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor randn(const Shape& shape, T dtype) { return randn(shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor randn(const Shape& shape, T device) { return randn(shape, TensorOptions{.device = device}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor randn(T... sizes) { return randn(Shape{sizes...}); }
template <std::same_as<DType> T> Tensor randn_like(const Tensor& x, T dtype) { return randn_like(x, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor randn_like(const Tensor& x, T device) { return randn_like(x, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, T dtype) { return randint(low, high, shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, T device) { return randint(low, high, shape, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor randint(std::int64_t high, const Shape& shape, T dtype) { return randint(high, shape, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor randint(std::int64_t high, const Shape& shape, T device) { return randint(high, shape, TensorOptions{.device = device}); }
template <std::same_as<DType> T> Tensor randperm(std::int64_t count, T dtype) { return randperm(count, TensorOptions{.dtype = dtype}); }
template <std::same_as<Device> T> Tensor randperm(std::int64_t count, T device) { return randperm(count, TensorOptions{.device = device}); }
template <std::same_as<bool> T> Tensor sum(const Tensor& x, const Axes& axes, T keepdim) { return sum(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<DType> T> Tensor sum(const Tensor& x, T dtype) { return sum(x, {}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::sum(T dtype) const { return sum({}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor sum(const Tensor& x, const Axes& axes, bool keepdim, T dtype) { return sum(x, axes, {keepdim, dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::sum(const Axes& axes, bool keepdim, T dtype) const { return sum(axes, {keepdim, dtype}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::sum(const Axes& axes, T keepdim) const { return sum(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor prod(const Tensor& x, const Axes& axes, T keepdim) { return prod(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<DType> T> Tensor prod(const Tensor& x, T dtype) { return prod(x, {}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::prod(T dtype) const { return prod({}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor prod(const Tensor& x, const Axes& axes, bool keepdim, T dtype) { return prod(x, axes, {keepdim, dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::prod(const Axes& axes, bool keepdim, T dtype) const { return prod(axes, {keepdim, dtype}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::prod(const Axes& axes, T keepdim) const { return prod(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor mean(const Tensor& x, const Axes& axes, T keepdim) { return mean(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<DType> T> Tensor mean(const Tensor& x, T dtype) { return mean(x, {}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::mean(T dtype) const { return mean({}, {.dtype = dtype}); }
template <std::same_as<DType> T> Tensor mean(const Tensor& x, const Axes& axes, bool keepdim, T dtype) { return mean(x, axes, {keepdim, dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::mean(const Axes& axes, bool keepdim, T dtype) const { return mean(axes, {keepdim, dtype}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::mean(const Axes& axes, T keepdim) const { return mean(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor nansum(const Tensor& x, const Axes& axes, T keepdim) { return nansum(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::nansum(const Axes& axes, T keepdim) const { return nansum(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor nanmean(const Tensor& x, const Axes& axes, T keepdim) { return nanmean(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::nanmean(const Axes& axes, T keepdim) const { return nanmean(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor amax(const Tensor& x, const Axes& axes, T keepdim) { return amax(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::amax(const Axes& axes, T keepdim) const { return amax(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor amin(const Tensor& x, const Axes& axes, T keepdim) { return amin(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::amin(const Axes& axes, T keepdim) const { return amin(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis, T keepdim) { return argmax(x, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::argmax(std::optional<std::int64_t> axis, T keepdim) const { return argmax(axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis, T keepdim) { return argmin(x, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::argmin(std::optional<std::int64_t> axis, T keepdim) const { return argmin(axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor any(const Tensor& x, const Axes& axes, T keepdim) { return any(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::any(const Axes& axes, T keepdim) const { return any(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor all(const Tensor& x, const Axes& axes, T keepdim) { return all(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::all(const Axes& axes, T keepdim) const { return all(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor logsumexp(const Tensor& x, const Axes& axes, T keepdim) { return logsumexp(x, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::logsumexp(const Axes& axes, T keepdim) const { return logsumexp(axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor norm(const Tensor& x, double p, const Axes& axes, T keepdim) { return norm(x, p, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::norm(double p, const Axes& axes, T keepdim) const { return norm(p, axes, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<DType> T> Tensor cumsum(const Tensor& x, std::int64_t axis, T dtype) { return cumsum(x, axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::cumsum(std::int64_t axis, T dtype) const { return cumsum(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> const Tensor& detail::TensorMethods::cumsum_(std::int64_t axis, T dtype) const& { return cumsum_(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor cumprod(const Tensor& x, std::int64_t axis, T dtype) { return cumprod(x, axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> Tensor detail::TensorMethods::cumprod(std::int64_t axis, T dtype) const { return cumprod(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<DType> T> const Tensor& detail::TensorMethods::cumprod_(std::int64_t axis, T dtype) const& { return cumprod_(axis, DTypeOptions{.dtype = dtype}); }
template <std::same_as<bool> T> ValuesAndIndices sort(const Tensor& x, std::int64_t axis, T descending) { return sort(x, axis, SortOptions{.descending = descending}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::sort(std::int64_t axis, T descending) const { return sort(axis, SortOptions{.descending = descending}); }
template <std::same_as<bool> T> Tensor argsort(const Tensor& x, std::int64_t axis, T descending) { return argsort(x, axis, SortOptions{.descending = descending}); }
template <std::same_as<bool> T> Tensor detail::TensorMethods::argsort(std::int64_t axis, T descending) const { return argsort(axis, SortOptions{.descending = descending}); }
template <std::same_as<bool> T> ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t axis, T largest) { return topk(x, k, axis, TopkOptions{.largest = largest}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::topk(std::int64_t k, std::int64_t axis, T largest) const { return topk(k, axis, TopkOptions{.largest = largest}); }
template <std::same_as<bool> T> ValuesAndIndices max(const Tensor& x, std::int64_t axis, T keepdim) { return max(x, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::max(std::int64_t axis, T keepdim) const { return max(axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices min(const Tensor& x, std::int64_t axis, T keepdim) { return min(x, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::min(std::int64_t axis, T keepdim) const { return min(axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices median(const Tensor& x, std::int64_t axis, T keepdim) { return median(x, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::median(std::int64_t axis, T keepdim) const { return median(axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices kthvalue(const Tensor& x, std::int64_t k, std::int64_t axis, T keepdim) { return kthvalue(x, k, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::same_as<bool> T> ValuesAndIndices detail::TensorMethods::kthvalue(std::int64_t k, std::int64_t axis, T keepdim) const { return kthvalue(k, axis, ReduceOptions{.keepdim = keepdim}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::tile(T... sizes) const { return tile(Shape{sizes...}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::reshape(T... sizes) const { return reshape(Shape{sizes...}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::view(T... sizes) const { return view(Shape{sizes...}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::permute(T... sizes) const { return permute(Axes{sizes...}); }
template <std::integral... T> requires(sizeof...(T) > 0) Tensor detail::TensorMethods::expand(T... sizes) const { return expand(Shape{sizes...}); }
template <detail::Number T> const Tensor& detail::TensorMethods::add_(const TensorOrScalar& other, T alpha) const& { return add_(other, AddOptions{.alpha = alpha}); }
template <detail::Number T> const Tensor& detail::TensorMethods::sub_(const TensorOrScalar& other, T alpha) const& { return sub_(other, AddOptions{.alpha = alpha}); }
template <detail::Number T> const Tensor& detail::TensorMethods::index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) const& { return index_add_(axis, index, source, AddOptions{.alpha = alpha}); }
template <std::same_as<bool> T> const Tensor& detail::TensorMethods::index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) const& { return index_put_(indices, values, IndexPutOptions{.accumulate = accumulate}); }

}  // namespace tenon
