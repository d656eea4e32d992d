// Each method calls its op.
// Written by scripts/make_methods.py; change the op's declaration, not this file.

// clang-format off
#include "ops/in_place.hpp"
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

namespace tenon::detail {

Tensor TensorMethods::relu() const { return tenon::relu(tensor_of(*this)); }
Tensor TensorMethods::sigmoid() const { return tenon::sigmoid(tensor_of(*this)); }
const Tensor& TensorMethods::sigmoid_() const& { return updated("sigmoid_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::sigmoid(old); }); }
Tensor TensorMethods::silu() const { return tenon::silu(tensor_of(*this)); }
const Tensor& TensorMethods::silu_() const& { return updated("silu_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::silu(old); }); }
Tensor TensorMethods::leaky_relu(double negative_slope) const { return tenon::leaky_relu(tensor_of(*this), negative_slope); }
Tensor TensorMethods::elu(double alpha) const { return tenon::elu(tensor_of(*this), alpha); }
Tensor TensorMethods::gelu() const { return tenon::gelu(tensor_of(*this)); }
Tensor TensorMethods::gelu(const GeluOptions& options) const { return tenon::gelu(tensor_of(*this), options); }
Tensor TensorMethods::softplus() const { return tenon::softplus(tensor_of(*this)); }
Tensor TensorMethods::softplus(const SoftplusOptions& options) const { return tenon::softplus(tensor_of(*this), options); }
Tensor TensorMethods::relu6() const { return tenon::relu6(tensor_of(*this)); }
Tensor TensorMethods::hardsigmoid() const { return tenon::hardsigmoid(tensor_of(*this)); }
Tensor TensorMethods::hardswish() const { return tenon::hardswish(tensor_of(*this)); }
Tensor TensorMethods::mish() const { return tenon::mish(tensor_of(*this)); }
Tensor TensorMethods::selu() const { return tenon::selu(tensor_of(*this)); }
Tensor TensorMethods::logsigmoid() const { return tenon::logsigmoid(tensor_of(*this)); }
Tensor TensorMethods::softsign() const { return tenon::softsign(tensor_of(*this)); }
Tensor TensorMethods::tanhshrink() const { return tenon::tanhshrink(tensor_of(*this)); }
Tensor TensorMethods::celu(double alpha) const { return tenon::celu(tensor_of(*this), alpha); }
Tensor TensorMethods::hardtanh(double min, double max) const { return tenon::hardtanh(tensor_of(*this), min, max); }
Tensor TensorMethods::softshrink(double lambda) const { return tenon::softshrink(tensor_of(*this), lambda); }
Tensor TensorMethods::hardshrink(double lambda) const { return tenon::hardshrink(tensor_of(*this), lambda); }
Tensor TensorMethods::threshold(double limit, double value) const { return tenon::threshold(tensor_of(*this), limit, value); }
Tensor TensorMethods::prelu(const Tensor& weight) const { return tenon::prelu(tensor_of(*this), weight); }
Tensor TensorMethods::glu(std::int64_t axis) const { return tenon::glu(tensor_of(*this), axis); }
Tensor TensorMethods::scaled_dot_product_attention(const Tensor& key, const Tensor& value) const { return tenon::scaled_dot_product_attention(tensor_of(*this), key, value); }
Tensor TensorMethods::scaled_dot_product_attention(const Tensor& key, const Tensor& value, const AttentionOptions& options) const { return tenon::scaled_dot_product_attention(tensor_of(*this), key, value, options); }
Tensor TensorMethods::rotary_embedding() const { return tenon::rotary_embedding(tensor_of(*this)); }
Tensor TensorMethods::rotary_embedding(const RotaryOptions& options) const { return tenon::rotary_embedding(tensor_of(*this), options); }
Tensor TensorMethods::bitwise_and(const TensorOrScalar& b) const { return tenon::bitwise_and(tensor_of(*this), b); }
const Tensor& TensorMethods::bitwise_and_(const TensorOrScalar& b) const& { return updated("bitwise_and_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::bitwise_and(old, b); }); }
Tensor TensorMethods::bitwise_or(const TensorOrScalar& b) const { return tenon::bitwise_or(tensor_of(*this), b); }
const Tensor& TensorMethods::bitwise_or_(const TensorOrScalar& b) const& { return updated("bitwise_or_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::bitwise_or(old, b); }); }
Tensor TensorMethods::bitwise_xor(const TensorOrScalar& b) const { return tenon::bitwise_xor(tensor_of(*this), b); }
const Tensor& TensorMethods::bitwise_xor_(const TensorOrScalar& b) const& { return updated("bitwise_xor_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::bitwise_xor(old, b); }); }
Tensor TensorMethods::bitwise_not() const { return tenon::bitwise_not(tensor_of(*this)); }
const Tensor& TensorMethods::bitwise_not_() const& { return updated("bitwise_not_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::bitwise_not(old); }); }
Tensor TensorMethods::bitwise_left_shift(const TensorOrScalar& b) const { return tenon::bitwise_left_shift(tensor_of(*this), b); }
const Tensor& TensorMethods::bitwise_left_shift_(const TensorOrScalar& b) const& { return updated("bitwise_left_shift_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::bitwise_left_shift(old, b); }); }
Tensor TensorMethods::bitwise_right_shift(const TensorOrScalar& b) const { return tenon::bitwise_right_shift(tensor_of(*this), b); }
const Tensor& TensorMethods::bitwise_right_shift_(const TensorOrScalar& b) const& { return updated("bitwise_right_shift_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::bitwise_right_shift(old, b); }); }
Tensor TensorMethods::real() const { return tenon::real(tensor_of(*this)); }
Tensor TensorMethods::imag() const { return tenon::imag(tensor_of(*this)); }
Tensor TensorMethods::view_as_real() const { return tenon::view_as_real(tensor_of(*this)); }
Tensor TensorMethods::view_as_complex() const { return tenon::view_as_complex(tensor_of(*this)); }
Tensor TensorMethods::conj() const { return tenon::conj(tensor_of(*this)); }
Tensor TensorMethods::angle() const { return tenon::angle(tensor_of(*this)); }
Tensor TensorMethods::sgn() const { return tenon::sgn(tensor_of(*this)); }
Tensor TensorMethods::vdot(const Tensor& b) const { return tenon::vdot(tensor_of(*this), b); }
Tensor TensorMethods::conv1d(const Tensor& weight) const { return tenon::conv1d(tensor_of(*this), weight); }
Tensor TensorMethods::conv1d(const Tensor& weight, const Tensor& bias) const { return tenon::conv1d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv1d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const { return tenon::conv1d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::conv2d(const Tensor& weight) const { return tenon::conv2d(tensor_of(*this), weight); }
Tensor TensorMethods::conv2d(const Tensor& weight, const Tensor& bias) const { return tenon::conv2d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv2d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const { return tenon::conv2d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::conv3d(const Tensor& weight) const { return tenon::conv3d(tensor_of(*this), weight); }
Tensor TensorMethods::conv3d(const Tensor& weight, const Tensor& bias) const { return tenon::conv3d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv3d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const { return tenon::conv3d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::conv_transpose1d(const Tensor& weight) const { return tenon::conv_transpose1d(tensor_of(*this), weight); }
Tensor TensorMethods::conv_transpose1d(const Tensor& weight, const Tensor& bias) const { return tenon::conv_transpose1d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv_transpose1d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const { return tenon::conv_transpose1d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::conv_transpose2d(const Tensor& weight) const { return tenon::conv_transpose2d(tensor_of(*this), weight); }
Tensor TensorMethods::conv_transpose2d(const Tensor& weight, const Tensor& bias) const { return tenon::conv_transpose2d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv_transpose2d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const { return tenon::conv_transpose2d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::conv_transpose3d(const Tensor& weight) const { return tenon::conv_transpose3d(tensor_of(*this), weight); }
Tensor TensorMethods::conv_transpose3d(const Tensor& weight, const Tensor& bias) const { return tenon::conv_transpose3d(tensor_of(*this), weight, bias); }
Tensor TensorMethods::conv_transpose3d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const { return tenon::conv_transpose3d(tensor_of(*this), weight, bias, options); }
Tensor TensorMethods::unfold(const PerAxis& kernel_size) const { return tenon::unfold(tensor_of(*this), kernel_size); }
Tensor TensorMethods::unfold(const PerAxis& kernel_size, const FoldOptions& options) const { return tenon::unfold(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::fold(const PerAxis& output_size, const PerAxis& kernel_size) const { return tenon::fold(tensor_of(*this), output_size, kernel_size); }
Tensor TensorMethods::fold(const PerAxis& output_size, const PerAxis& kernel_size, const FoldOptions& options) const { return tenon::fold(tensor_of(*this), output_size, kernel_size, options); }
Tensor TensorMethods::one_hot(std::int64_t classes) const { return tenon::one_hot(tensor_of(*this), classes); }
Tensor TensorMethods::cdist(const Tensor& b, double p) const { return tenon::cdist(tensor_of(*this), b, p); }
Tensor TensorMethods::pdist(double p) const { return tenon::pdist(tensor_of(*this), p); }
Tensor TensorMethods::pairwise_distance(const Tensor& b) const { return tenon::pairwise_distance(tensor_of(*this), b); }
Tensor TensorMethods::pairwise_distance(const Tensor& b, const PairwiseDistanceOptions& options) const { return tenon::pairwise_distance(tensor_of(*this), b, options); }
Tensor TensorMethods::normalize() const { return tenon::normalize(tensor_of(*this)); }
Tensor TensorMethods::normalize(const NormalizeOptions& options) const { return tenon::normalize(tensor_of(*this), options); }
Tensor TensorMethods::cosine_similarity(const Tensor& b, std::int64_t axis, double eps) const { return tenon::cosine_similarity(tensor_of(*this), b, axis, eps); }
Tensor TensorMethods::pad(const Shape& widths) const { return tenon::pad(tensor_of(*this), widths); }
Tensor TensorMethods::pad(const Shape& widths, const PadOptions& options) const { return tenon::pad(tensor_of(*this), widths, options); }
Tensor TensorMethods::flip(const Axes& axes) const { return tenon::flip(tensor_of(*this), axes); }
Tensor TensorMethods::roll(const Axes& shifts, const Axes& axes) const { return tenon::roll(tensor_of(*this), shifts, axes); }
Tensor TensorMethods::repeat(const Shape& counts) const { return tenon::repeat(tensor_of(*this), counts); }
Tensor TensorMethods::tril(std::int64_t diagonal) const { return tenon::tril(tensor_of(*this), diagonal); }
const Tensor& TensorMethods::tril_(std::int64_t diagonal) const& { return updated("tril_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::tril(old, diagonal); }); }
Tensor TensorMethods::triu(std::int64_t diagonal) const { return tenon::triu(tensor_of(*this), diagonal); }
const Tensor& TensorMethods::triu_(std::int64_t diagonal) const& { return updated("triu_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::triu(old, diagonal); }); }
Tensor TensorMethods::gather(std::int64_t axis, const Tensor& index) const { return tenon::gather(tensor_of(*this), axis, index); }
Tensor TensorMethods::index_select(std::int64_t axis, const Tensor& index) const { return tenon::index_select(tensor_of(*this), axis, index); }
Tensor TensorMethods::scatter(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const { return tenon::scatter(tensor_of(*this), axis, index, source); }
Tensor TensorMethods::scatter_add(std::int64_t axis, const Tensor& index, const Tensor& source) const { return tenon::scatter_add(tensor_of(*this), axis, index, source); }
Tensor TensorMethods::index_add(std::int64_t axis, const Tensor& index, const Tensor& source) const { return tenon::index_add(tensor_of(*this), axis, index, source); }
Tensor TensorMethods::index_add(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) const { return tenon::index_add(tensor_of(*this), axis, index, source, options); }
Tensor TensorMethods::index_copy(std::int64_t axis, const Tensor& index, const Tensor& source) const { return tenon::index_copy(tensor_of(*this), axis, index, source); }
Tensor TensorMethods::index_fill(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) const { return tenon::index_fill(tensor_of(*this), axis, index, value); }
const Tensor& TensorMethods::index_fill_(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) const& { return updated("index_fill_", {tensor_of(*this), index, value}, [&](const Tensor& old) { return tenon::index_fill(old, axis, index, value); }); }
Tensor TensorMethods::scatter_reduce(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) const { return tenon::scatter_reduce(tensor_of(*this), axis, index, source, reduction); }
Tensor TensorMethods::scatter_reduce(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) const { return tenon::scatter_reduce(tensor_of(*this), axis, index, source, reduction, options); }
const Tensor& TensorMethods::scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) const& { return updated("scatter_reduce_", {tensor_of(*this), index, source}, [&](const Tensor& old) { return tenon::scatter_reduce(old, axis, index, source, reduction); }); }
const Tensor& TensorMethods::scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) const& { return updated("scatter_reduce_", {tensor_of(*this), index, source}, [&](const Tensor& old) { return tenon::scatter_reduce(old, axis, index, source, reduction, options); }); }
Tensor TensorMethods::index_put(const std::vector<Index>& indices, const TensorOrScalar& values) const { return tenon::index_put(tensor_of(*this), indices, values); }
Tensor TensorMethods::index_put(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) const { return tenon::index_put(tensor_of(*this), indices, values, options); }
Tensor TensorMethods::take_along_dim(const Tensor& index, std::optional<std::int64_t> axis) const { return tenon::take_along_dim(tensor_of(*this), index, axis); }
Tensor TensorMethods::slice_scatter(const Tensor& source, std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop, std::int64_t step) const { return tenon::slice_scatter(tensor_of(*this), source, axis, start, stop, step); }
Tensor TensorMethods::select_scatter(const Tensor& source, std::int64_t axis, std::int64_t position) const { return tenon::select_scatter(tensor_of(*this), source, axis, position); }
Tensor TensorMethods::masked_fill(const Tensor& mask, const TensorOrScalar& value) const { return tenon::masked_fill(tensor_of(*this), mask, value); }
Tensor TensorMethods::masked_scatter(const Tensor& mask, const Tensor& source) const { return tenon::masked_scatter(tensor_of(*this), mask, source); }
const Tensor& TensorMethods::masked_scatter_(const Tensor& mask, const Tensor& source) const& { return updated("masked_scatter_", {tensor_of(*this), mask, source}, [&](const Tensor& old) { return tenon::masked_scatter(old, mask, source); }); }
Tensor TensorMethods::masked_select(const Tensor& mask) const { return tenon::masked_select(tensor_of(*this), mask); }
Tensor TensorMethods::nonzero() const { return tenon::nonzero(tensor_of(*this)); }
Tensor TensorMethods::softmax(std::int64_t axis) const { return tenon::softmax(tensor_of(*this), axis); }
Tensor TensorMethods::softmax(std::int64_t axis, const DTypeOptions& options) const { return tenon::softmax(tensor_of(*this), axis, options); }
Tensor TensorMethods::log_softmax(std::int64_t axis) const { return tenon::log_softmax(tensor_of(*this), axis); }
Tensor TensorMethods::log_softmax(std::int64_t axis, const DTypeOptions& options) const { return tenon::log_softmax(tensor_of(*this), axis, options); }
Tensor TensorMethods::layer_norm(const Shape& normalized_shape) const { return tenon::layer_norm(tensor_of(*this), normalized_shape); }
Tensor TensorMethods::layer_norm(const Shape& normalized_shape, const LayerNormOptions& options) const { return tenon::layer_norm(tensor_of(*this), normalized_shape, options); }
Tensor TensorMethods::rms_norm(const Shape& normalized_shape) const { return tenon::rms_norm(tensor_of(*this), normalized_shape); }
Tensor TensorMethods::rms_norm(const Shape& normalized_shape, const RmsNormOptions& options) const { return tenon::rms_norm(tensor_of(*this), normalized_shape, options); }
Tensor TensorMethods::group_norm(std::int64_t num_groups) const { return tenon::group_norm(tensor_of(*this), num_groups); }
Tensor TensorMethods::group_norm(std::int64_t num_groups, const GroupNormOptions& options) const { return tenon::group_norm(tensor_of(*this), num_groups, options); }
Tensor TensorMethods::batch_norm(const Tensor& running_mean, const Tensor& running_var) const { return tenon::batch_norm(tensor_of(*this), running_mean, running_var); }
Tensor TensorMethods::batch_norm(const Tensor& running_mean, const Tensor& running_var, const BatchNormOptions& options) const { return tenon::batch_norm(tensor_of(*this), running_mean, running_var, options); }
Tensor TensorMethods::instance_norm() const { return tenon::instance_norm(tensor_of(*this)); }
Tensor TensorMethods::instance_norm(const InstanceNormOptions& options) const { return tenon::instance_norm(tensor_of(*this), options); }
Tensor TensorMethods::embedding(const Tensor& weight) const { return tenon::embedding(tensor_of(*this), weight); }
Tensor TensorMethods::embedding(const Tensor& weight, const EmbeddingOptions& options) const { return tenon::embedding(tensor_of(*this), weight, options); }
Tensor TensorMethods::embedding_bag(const Tensor& weight) const { return tenon::embedding_bag(tensor_of(*this), weight); }
Tensor TensorMethods::embedding_bag(const Tensor& weight, const EmbeddingBagOptions& options) const { return tenon::embedding_bag(tensor_of(*this), weight, options); }
Tensor TensorMethods::dropout(double p) const { return tenon::dropout(tensor_of(*this), p); }
Tensor TensorMethods::dropout(double p, const DropoutOptions& options) const { return tenon::dropout(tensor_of(*this), p, options); }
Tensor TensorMethods::dropout1d(double p) const { return tenon::dropout1d(tensor_of(*this), p); }
Tensor TensorMethods::dropout1d(double p, const DropoutOptions& options) const { return tenon::dropout1d(tensor_of(*this), p, options); }
Tensor TensorMethods::dropout2d(double p) const { return tenon::dropout2d(tensor_of(*this), p); }
Tensor TensorMethods::dropout2d(double p, const DropoutOptions& options) const { return tenon::dropout2d(tensor_of(*this), p, options); }
Tensor TensorMethods::dropout3d(double p) const { return tenon::dropout3d(tensor_of(*this), p); }
Tensor TensorMethods::dropout3d(double p, const DropoutOptions& options) const { return tenon::dropout3d(tensor_of(*this), p, options); }
Tensor TensorMethods::cross_entropy(const Tensor& target) const { return tenon::cross_entropy(tensor_of(*this), target); }
Tensor TensorMethods::cross_entropy(const Tensor& target, const CrossEntropyOptions& options) const { return tenon::cross_entropy(tensor_of(*this), target, options); }
Tensor TensorMethods::nll_loss(const Tensor& labels) const { return tenon::nll_loss(tensor_of(*this), labels); }
Tensor TensorMethods::nll_loss(const Tensor& labels, const NllLossOptions& options) const { return tenon::nll_loss(tensor_of(*this), labels, options); }
Tensor TensorMethods::mse_loss(const Tensor& target) const { return tenon::mse_loss(tensor_of(*this), target); }
Tensor TensorMethods::mse_loss(const Tensor& target, const LossOptions& options) const { return tenon::mse_loss(tensor_of(*this), target, options); }
Tensor TensorMethods::l1_loss(const Tensor& target) const { return tenon::l1_loss(tensor_of(*this), target); }
Tensor TensorMethods::l1_loss(const Tensor& target, const LossOptions& options) const { return tenon::l1_loss(tensor_of(*this), target, options); }
Tensor TensorMethods::huber_loss(const Tensor& target) const { return tenon::huber_loss(tensor_of(*this), target); }
Tensor TensorMethods::huber_loss(const Tensor& target, const HuberLossOptions& options) const { return tenon::huber_loss(tensor_of(*this), target, options); }
Tensor TensorMethods::smooth_l1_loss(const Tensor& target) const { return tenon::smooth_l1_loss(tensor_of(*this), target); }
Tensor TensorMethods::smooth_l1_loss(const Tensor& target, const SmoothL1LossOptions& options) const { return tenon::smooth_l1_loss(tensor_of(*this), target, options); }
Tensor TensorMethods::binary_cross_entropy(const Tensor& target) const { return tenon::binary_cross_entropy(tensor_of(*this), target); }
Tensor TensorMethods::binary_cross_entropy(const Tensor& target, const BceOptions& options) const { return tenon::binary_cross_entropy(tensor_of(*this), target, options); }
Tensor TensorMethods::binary_cross_entropy_with_logits(const Tensor& target) const { return tenon::binary_cross_entropy_with_logits(tensor_of(*this), target); }
Tensor TensorMethods::binary_cross_entropy_with_logits(const Tensor& target, const BceWithLogitsOptions& options) const { return tenon::binary_cross_entropy_with_logits(tensor_of(*this), target, options); }
Tensor TensorMethods::kl_div(const Tensor& target) const { return tenon::kl_div(tensor_of(*this), target); }
Tensor TensorMethods::kl_div(const Tensor& target, const KlDivOptions& options) const { return tenon::kl_div(tensor_of(*this), target, options); }
Tensor TensorMethods::add(const TensorOrScalar& b) const { return tenon::add(tensor_of(*this), b); }
Tensor TensorMethods::sub(const TensorOrScalar& b) const { return tenon::sub(tensor_of(*this), b); }
Tensor TensorMethods::add(const TensorOrScalar& b, const AddOptions& options) const { return tenon::add(tensor_of(*this), b, options); }
Tensor TensorMethods::sub(const TensorOrScalar& b, const AddOptions& options) const { return tenon::sub(tensor_of(*this), b, options); }
Tensor TensorMethods::mul(const TensorOrScalar& b) const { return tenon::mul(tensor_of(*this), b); }
Tensor TensorMethods::div(const TensorOrScalar& b) const { return tenon::div(tensor_of(*this), b); }
Tensor TensorMethods::div(const TensorOrScalar& b, const DivOptions& options) const { return tenon::div(tensor_of(*this), b, options); }
Tensor TensorMethods::floor_divide(const TensorOrScalar& b) const { return tenon::floor_divide(tensor_of(*this), b); }
Tensor TensorMethods::remainder(const TensorOrScalar& b) const { return tenon::remainder(tensor_of(*this), b); }
Tensor TensorMethods::fmod(const TensorOrScalar& b) const { return tenon::fmod(tensor_of(*this), b); }
const Tensor& TensorMethods::fmod_(const TensorOrScalar& b) const& { return updated("fmod_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::fmod(old, b); }); }
Tensor TensorMethods::pow(const TensorOrScalar& exponent) const { return tenon::pow(tensor_of(*this), exponent); }
Tensor TensorMethods::atan2(const TensorOrScalar& x) const { return tenon::atan2(tensor_of(*this), x); }
Tensor TensorMethods::minimum(const TensorOrScalar& b) const { return tenon::minimum(tensor_of(*this), b); }
Tensor TensorMethods::maximum(const TensorOrScalar& b) const { return tenon::maximum(tensor_of(*this), b); }
Tensor TensorMethods::clamp(const std::optional<TensorOrScalar>& min) const { return tenon::clamp(tensor_of(*this), min); }
Tensor TensorMethods::clamp(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const { return tenon::clamp(tensor_of(*this), min, max); }
Tensor TensorMethods::clip(const std::optional<TensorOrScalar>& min) const { return tenon::clip(tensor_of(*this), min); }
Tensor TensorMethods::clip(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const { return tenon::clip(tensor_of(*this), min, max); }
const Tensor& TensorMethods::clip_(const std::optional<TensorOrScalar>& min) const& { return updated("clip_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::clip(old, min); }); }
const Tensor& TensorMethods::clip_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const& { return updated("clip_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::clip(old, min, max); }); }
Tensor TensorMethods::clamp_min(const TensorOrScalar& min) const { return tenon::clamp_min(tensor_of(*this), min); }
const Tensor& TensorMethods::clamp_min_(const TensorOrScalar& min) const& { return updated("clamp_min_", {tensor_of(*this), min}, [&](const Tensor& old) { return tenon::clamp_min(old, min); }); }
Tensor TensorMethods::clamp_max(const TensorOrScalar& max) const { return tenon::clamp_max(tensor_of(*this), max); }
const Tensor& TensorMethods::clamp_max_(const TensorOrScalar& max) const& { return updated("clamp_max_", {tensor_of(*this), max}, [&](const Tensor& old) { return tenon::clamp_max(old, max); }); }
Tensor TensorMethods::lerp(const Tensor& end, const TensorOrScalar& weight) const { return tenon::lerp(tensor_of(*this), end, weight); }
const Tensor& TensorMethods::lerp_(const Tensor& end, const TensorOrScalar& weight) const& { return updated("lerp_", {tensor_of(*this), end, weight}, [&](const Tensor& old) { return tenon::lerp(old, end, weight); }); }
Tensor TensorMethods::addcmul(const Tensor& a, const Tensor& b) const { return tenon::addcmul(tensor_of(*this), a, b); }
Tensor TensorMethods::addcmul(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const { return tenon::addcmul(tensor_of(*this), a, b, options); }
const Tensor& TensorMethods::addcmul_(const Tensor& a, const Tensor& b) const& { return updated("addcmul_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addcmul(old, a, b); }); }
const Tensor& TensorMethods::addcmul_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const& { return updated("addcmul_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addcmul(old, a, b, options); }); }
Tensor TensorMethods::addcdiv(const Tensor& a, const Tensor& b) const { return tenon::addcdiv(tensor_of(*this), a, b); }
Tensor TensorMethods::addcdiv(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const { return tenon::addcdiv(tensor_of(*this), a, b, options); }
const Tensor& TensorMethods::addcdiv_(const Tensor& a, const Tensor& b) const& { return updated("addcdiv_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addcdiv(old, a, b); }); }
const Tensor& TensorMethods::addcdiv_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const& { return updated("addcdiv_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addcdiv(old, a, b, options); }); }
Tensor TensorMethods::nan_to_num() const { return tenon::nan_to_num(tensor_of(*this)); }
Tensor TensorMethods::nan_to_num(const NanToNumOptions& options) const { return tenon::nan_to_num(tensor_of(*this), options); }
const Tensor& TensorMethods::nan_to_num_() const& { return updated("nan_to_num_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::nan_to_num(old); }); }
const Tensor& TensorMethods::nan_to_num_(const NanToNumOptions& options) const& { return updated("nan_to_num_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::nan_to_num(old, options); }); }
Tensor TensorMethods::eq(const TensorOrScalar& b) const { return tenon::eq(tensor_of(*this), b); }
Tensor TensorMethods::ne(const TensorOrScalar& b) const { return tenon::ne(tensor_of(*this), b); }
Tensor TensorMethods::lt(const TensorOrScalar& b) const { return tenon::lt(tensor_of(*this), b); }
Tensor TensorMethods::le(const TensorOrScalar& b) const { return tenon::le(tensor_of(*this), b); }
Tensor TensorMethods::gt(const TensorOrScalar& b) const { return tenon::gt(tensor_of(*this), b); }
Tensor TensorMethods::ge(const TensorOrScalar& b) const { return tenon::ge(tensor_of(*this), b); }
Tensor TensorMethods::logical_and(const TensorOrScalar& b) const { return tenon::logical_and(tensor_of(*this), b); }
const Tensor& TensorMethods::logical_and_(const TensorOrScalar& b) const& { return updated("logical_and_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::logical_and(old, b); }); }
Tensor TensorMethods::logical_or(const TensorOrScalar& b) const { return tenon::logical_or(tensor_of(*this), b); }
const Tensor& TensorMethods::logical_or_(const TensorOrScalar& b) const& { return updated("logical_or_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::logical_or(old, b); }); }
Tensor TensorMethods::logical_xor(const TensorOrScalar& b) const { return tenon::logical_xor(tensor_of(*this), b); }
const Tensor& TensorMethods::logical_xor_(const TensorOrScalar& b) const& { return updated("logical_xor_", {tensor_of(*this), b}, [&](const Tensor& old) { return tenon::logical_xor(old, b); }); }
Tensor TensorMethods::logical_not() const { return tenon::logical_not(tensor_of(*this)); }
const Tensor& TensorMethods::logical_not_() const& { return updated("logical_not_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::logical_not(old); }); }
Tensor TensorMethods::isnan() const { return tenon::isnan(tensor_of(*this)); }
Tensor TensorMethods::isinf() const { return tenon::isinf(tensor_of(*this)); }
Tensor TensorMethods::isfinite() const { return tenon::isfinite(tensor_of(*this)); }
Tensor TensorMethods::neg() const { return tenon::neg(tensor_of(*this)); }
Tensor TensorMethods::abs() const { return tenon::abs(tensor_of(*this)); }
const Tensor& TensorMethods::abs_() const& { return updated("abs_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::abs(old); }); }
Tensor TensorMethods::sign() const { return tenon::sign(tensor_of(*this)); }
const Tensor& TensorMethods::sign_() const& { return updated("sign_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::sign(old); }); }
Tensor TensorMethods::floor() const { return tenon::floor(tensor_of(*this)); }
const Tensor& TensorMethods::floor_() const& { return updated("floor_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::floor(old); }); }
Tensor TensorMethods::ceil() const { return tenon::ceil(tensor_of(*this)); }
const Tensor& TensorMethods::ceil_() const& { return updated("ceil_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::ceil(old); }); }
Tensor TensorMethods::round() const { return tenon::round(tensor_of(*this)); }
const Tensor& TensorMethods::round_() const& { return updated("round_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::round(old); }); }
Tensor TensorMethods::trunc() const { return tenon::trunc(tensor_of(*this)); }
const Tensor& TensorMethods::trunc_() const& { return updated("trunc_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::trunc(old); }); }
Tensor TensorMethods::frac() const { return tenon::frac(tensor_of(*this)); }
const Tensor& TensorMethods::frac_() const& { return updated("frac_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::frac(old); }); }
Tensor TensorMethods::square() const { return tenon::square(tensor_of(*this)); }
const Tensor& TensorMethods::square_() const& { return updated("square_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::square(old); }); }
Tensor TensorMethods::reciprocal() const { return tenon::reciprocal(tensor_of(*this)); }
const Tensor& TensorMethods::reciprocal_() const& { return updated("reciprocal_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::reciprocal(old); }); }
Tensor TensorMethods::sqrt() const { return tenon::sqrt(tensor_of(*this)); }
const Tensor& TensorMethods::sqrt_() const& { return updated("sqrt_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::sqrt(old); }); }
Tensor TensorMethods::rsqrt() const { return tenon::rsqrt(tensor_of(*this)); }
const Tensor& TensorMethods::rsqrt_() const& { return updated("rsqrt_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::rsqrt(old); }); }
Tensor TensorMethods::exp() const { return tenon::exp(tensor_of(*this)); }
const Tensor& TensorMethods::exp_() const& { return updated("exp_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::exp(old); }); }
Tensor TensorMethods::expm1() const { return tenon::expm1(tensor_of(*this)); }
const Tensor& TensorMethods::expm1_() const& { return updated("expm1_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::expm1(old); }); }
Tensor TensorMethods::log() const { return tenon::log(tensor_of(*this)); }
const Tensor& TensorMethods::log_() const& { return updated("log_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::log(old); }); }
Tensor TensorMethods::log1p() const { return tenon::log1p(tensor_of(*this)); }
const Tensor& TensorMethods::log1p_() const& { return updated("log1p_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::log1p(old); }); }
Tensor TensorMethods::sin() const { return tenon::sin(tensor_of(*this)); }
const Tensor& TensorMethods::sin_() const& { return updated("sin_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::sin(old); }); }
Tensor TensorMethods::cos() const { return tenon::cos(tensor_of(*this)); }
const Tensor& TensorMethods::cos_() const& { return updated("cos_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cos(old); }); }
Tensor TensorMethods::tan() const { return tenon::tan(tensor_of(*this)); }
const Tensor& TensorMethods::tan_() const& { return updated("tan_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::tan(old); }); }
Tensor TensorMethods::asin() const { return tenon::asin(tensor_of(*this)); }
const Tensor& TensorMethods::asin_() const& { return updated("asin_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::asin(old); }); }
Tensor TensorMethods::acos() const { return tenon::acos(tensor_of(*this)); }
const Tensor& TensorMethods::acos_() const& { return updated("acos_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::acos(old); }); }
Tensor TensorMethods::atan() const { return tenon::atan(tensor_of(*this)); }
const Tensor& TensorMethods::atan_() const& { return updated("atan_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::atan(old); }); }
Tensor TensorMethods::sinh() const { return tenon::sinh(tensor_of(*this)); }
const Tensor& TensorMethods::sinh_() const& { return updated("sinh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::sinh(old); }); }
Tensor TensorMethods::cosh() const { return tenon::cosh(tensor_of(*this)); }
const Tensor& TensorMethods::cosh_() const& { return updated("cosh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cosh(old); }); }
Tensor TensorMethods::tanh() const { return tenon::tanh(tensor_of(*this)); }
const Tensor& TensorMethods::tanh_() const& { return updated("tanh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::tanh(old); }); }
Tensor TensorMethods::erf() const { return tenon::erf(tensor_of(*this)); }
const Tensor& TensorMethods::erf_() const& { return updated("erf_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::erf(old); }); }
Tensor TensorMethods::exp2() const { return tenon::exp2(tensor_of(*this)); }
const Tensor& TensorMethods::exp2_() const& { return updated("exp2_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::exp2(old); }); }
Tensor TensorMethods::log2() const { return tenon::log2(tensor_of(*this)); }
const Tensor& TensorMethods::log2_() const& { return updated("log2_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::log2(old); }); }
Tensor TensorMethods::log10() const { return tenon::log10(tensor_of(*this)); }
const Tensor& TensorMethods::log10_() const& { return updated("log10_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::log10(old); }); }
Tensor TensorMethods::asinh() const { return tenon::asinh(tensor_of(*this)); }
const Tensor& TensorMethods::asinh_() const& { return updated("asinh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::asinh(old); }); }
Tensor TensorMethods::acosh() const { return tenon::acosh(tensor_of(*this)); }
const Tensor& TensorMethods::acosh_() const& { return updated("acosh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::acosh(old); }); }
Tensor TensorMethods::atanh() const { return tenon::atanh(tensor_of(*this)); }
const Tensor& TensorMethods::atanh_() const& { return updated("atanh_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::atanh(old); }); }
Tensor TensorMethods::erfc() const { return tenon::erfc(tensor_of(*this)); }
const Tensor& TensorMethods::erfc_() const& { return updated("erfc_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::erfc(old); }); }
Tensor TensorMethods::lgamma() const { return tenon::lgamma(tensor_of(*this)); }
Tensor TensorMethods::digamma() const { return tenon::digamma(tensor_of(*this)); }
Tensor TensorMethods::erfinv() const { return tenon::erfinv(tensor_of(*this)); }
const Tensor& TensorMethods::erfinv_() const& { return updated("erfinv_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::erfinv(old); }); }
Tensor TensorMethods::deg2rad() const { return tenon::deg2rad(tensor_of(*this)); }
Tensor TensorMethods::rad2deg() const { return tenon::rad2deg(tensor_of(*this)); }
Tensor TensorMethods::sinc() const { return tenon::sinc(tensor_of(*this)); }
Tensor TensorMethods::logit(std::optional<double> eps) const { return tenon::logit(tensor_of(*this), eps); }
Tensor TensorMethods::hypot(const TensorOrScalar& b) const { return tenon::hypot(tensor_of(*this), b); }
Tensor TensorMethods::logaddexp(const TensorOrScalar& b) const { return tenon::logaddexp(tensor_of(*this), b); }
Tensor TensorMethods::xlogy(const TensorOrScalar& y) const { return tenon::xlogy(tensor_of(*this), y); }
Tensor TensorMethods::max_pool1d(const PerAxis& kernel_size) const { return tenon::max_pool1d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::max_pool1d(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool1d(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::max_pool2d(const PerAxis& kernel_size) const { return tenon::max_pool2d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::max_pool2d(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool2d(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::max_pool3d(const PerAxis& kernel_size) const { return tenon::max_pool3d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::max_pool3d(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool3d(tensor_of(*this), kernel_size, options); }
ValuesAndIndices TensorMethods::max_pool1d_with_indices(const PerAxis& kernel_size) const { return tenon::max_pool1d_with_indices(tensor_of(*this), kernel_size); }
ValuesAndIndices TensorMethods::max_pool1d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool1d_with_indices(tensor_of(*this), kernel_size, options); }
ValuesAndIndices TensorMethods::max_pool2d_with_indices(const PerAxis& kernel_size) const { return tenon::max_pool2d_with_indices(tensor_of(*this), kernel_size); }
ValuesAndIndices TensorMethods::max_pool2d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool2d_with_indices(tensor_of(*this), kernel_size, options); }
ValuesAndIndices TensorMethods::max_pool3d_with_indices(const PerAxis& kernel_size) const { return tenon::max_pool3d_with_indices(tensor_of(*this), kernel_size); }
ValuesAndIndices TensorMethods::max_pool3d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const { return tenon::max_pool3d_with_indices(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::avg_pool1d(const PerAxis& kernel_size) const { return tenon::avg_pool1d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::avg_pool1d(const PerAxis& kernel_size, const AvgPoolOptions& options) const { return tenon::avg_pool1d(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::avg_pool2d(const PerAxis& kernel_size) const { return tenon::avg_pool2d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::avg_pool2d(const PerAxis& kernel_size, const AvgPoolOptions& options) const { return tenon::avg_pool2d(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::avg_pool3d(const PerAxis& kernel_size) const { return tenon::avg_pool3d(tensor_of(*this), kernel_size); }
Tensor TensorMethods::avg_pool3d(const PerAxis& kernel_size, const AvgPoolOptions& options) const { return tenon::avg_pool3d(tensor_of(*this), kernel_size, options); }
Tensor TensorMethods::adaptive_avg_pool1d(const PerAxis& output_size) const { return tenon::adaptive_avg_pool1d(tensor_of(*this), output_size); }
Tensor TensorMethods::adaptive_avg_pool2d(const PerAxis& output_size) const { return tenon::adaptive_avg_pool2d(tensor_of(*this), output_size); }
Tensor TensorMethods::adaptive_avg_pool3d(const PerAxis& output_size) const { return tenon::adaptive_avg_pool3d(tensor_of(*this), output_size); }
Tensor TensorMethods::adaptive_max_pool1d(const PerAxis& output_size) const { return tenon::adaptive_max_pool1d(tensor_of(*this), output_size); }
Tensor TensorMethods::adaptive_max_pool2d(const PerAxis& output_size) const { return tenon::adaptive_max_pool2d(tensor_of(*this), output_size); }
Tensor TensorMethods::adaptive_max_pool3d(const PerAxis& output_size) const { return tenon::adaptive_max_pool3d(tensor_of(*this), output_size); }
ValuesAndIndices TensorMethods::adaptive_max_pool1d_with_indices(const PerAxis& output_size) const { return tenon::adaptive_max_pool1d_with_indices(tensor_of(*this), output_size); }
ValuesAndIndices TensorMethods::adaptive_max_pool2d_with_indices(const PerAxis& output_size) const { return tenon::adaptive_max_pool2d_with_indices(tensor_of(*this), output_size); }
ValuesAndIndices TensorMethods::adaptive_max_pool3d_with_indices(const PerAxis& output_size) const { return tenon::adaptive_max_pool3d_with_indices(tensor_of(*this), output_size); }
Tensor TensorMethods::interpolate(const InterpolateOptions& options) const { return tenon::interpolate(tensor_of(*this), options); }
Tensor TensorMethods::grid_sample(const Tensor& grid) const { return tenon::grid_sample(tensor_of(*this), grid); }
Tensor TensorMethods::grid_sample(const Tensor& grid, const GridSampleOptions& options) const { return tenon::grid_sample(tensor_of(*this), grid, options); }
Tensor TensorMethods::affine_grid(const Shape& size) const { return tenon::affine_grid(tensor_of(*this), size); }
Tensor TensorMethods::affine_grid(const Shape& size, const AffineGridOptions& options) const { return tenon::affine_grid(tensor_of(*this), size, options); }
Tensor TensorMethods::matmul(const Tensor& b) const { return tenon::matmul(tensor_of(*this), b); }
Tensor TensorMethods::linear(const Tensor& weight) const { return tenon::linear(tensor_of(*this), weight); }
Tensor TensorMethods::linear(const Tensor& weight, const Tensor& bias) const { return tenon::linear(tensor_of(*this), weight, bias); }
Tensor TensorMethods::dot(const Tensor& b) const { return tenon::dot(tensor_of(*this), b); }
Tensor TensorMethods::outer(const Tensor& b) const { return tenon::outer(tensor_of(*this), b); }
Tensor TensorMethods::mm(const Tensor& b) const { return tenon::mm(tensor_of(*this), b); }
Tensor TensorMethods::bmm(const Tensor& b) const { return tenon::bmm(tensor_of(*this), b); }
Tensor TensorMethods::mv(const Tensor& b) const { return tenon::mv(tensor_of(*this), b); }
Tensor TensorMethods::addmm(const Tensor& a, const Tensor& b) const { return tenon::addmm(tensor_of(*this), a, b); }
Tensor TensorMethods::addmm(const Tensor& a, const Tensor& b, const AddmmOptions& options) const { return tenon::addmm(tensor_of(*this), a, b, options); }
const Tensor& TensorMethods::addmm_(const Tensor& a, const Tensor& b) const& { return updated("addmm_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addmm(old, a, b); }); }
const Tensor& TensorMethods::addmm_(const Tensor& a, const Tensor& b, const AddmmOptions& options) const& { return updated("addmm_", {tensor_of(*this), a, b}, [&](const Tensor& old) { return tenon::addmm(old, a, b, options); }); }
Tensor TensorMethods::baddbmm(const Tensor& a, const Tensor& b) const { return tenon::baddbmm(tensor_of(*this), a, b); }
Tensor TensorMethods::baddbmm(const Tensor& a, const Tensor& b, const AddmmOptions& options) const { return tenon::baddbmm(tensor_of(*this), a, b, options); }
Tensor TensorMethods::tensordot(const Tensor& b, std::int64_t count) const { return tenon::tensordot(tensor_of(*this), b, count); }
Tensor TensorMethods::tensordot(const Tensor& b, const Axes& axes_of_a, const Axes& axes_of_b) const { return tenon::tensordot(tensor_of(*this), b, axes_of_a, axes_of_b); }
Tensor TensorMethods::kron(const Tensor& b) const { return tenon::kron(tensor_of(*this), b); }
Tensor TensorMethods::cross(const Tensor& b, std::optional<std::int64_t> axis) const { return tenon::cross(tensor_of(*this), b, axis); }
Tensor TensorMethods::trace() const { return tenon::trace(tensor_of(*this)); }
Tensor TensorMethods::bernoulli() const { return tenon::bernoulli(tensor_of(*this)); }
Tensor TensorMethods::multinomial(std::int64_t count) const { return tenon::multinomial(tensor_of(*this), count); }
Tensor TensorMethods::multinomial(std::int64_t count, const MultinomialOptions& options) const { return tenon::multinomial(tensor_of(*this), count, options); }
Tensor TensorMethods::sum(const Axes& axes) const { return tenon::sum(tensor_of(*this), axes); }
Tensor TensorMethods::sum(const Axes& axes, const ReduceOptions& options) const { return tenon::sum(tensor_of(*this), axes, options); }
Tensor TensorMethods::prod(const Axes& axes) const { return tenon::prod(tensor_of(*this), axes); }
Tensor TensorMethods::prod(const Axes& axes, const ReduceOptions& options) const { return tenon::prod(tensor_of(*this), axes, options); }
Tensor TensorMethods::mean(const Axes& axes) const { return tenon::mean(tensor_of(*this), axes); }
Tensor TensorMethods::mean(const Axes& axes, const ReduceOptions& options) const { return tenon::mean(tensor_of(*this), axes, options); }
Tensor TensorMethods::nansum(const Axes& axes) const { return tenon::nansum(tensor_of(*this), axes); }
Tensor TensorMethods::nansum(const Axes& axes, const ReduceOptions& options) const { return tenon::nansum(tensor_of(*this), axes, options); }
Tensor TensorMethods::nanmean(const Axes& axes) const { return tenon::nanmean(tensor_of(*this), axes); }
Tensor TensorMethods::nanmean(const Axes& axes, const ReduceOptions& options) const { return tenon::nanmean(tensor_of(*this), axes, options); }
Tensor TensorMethods::amax(const Axes& axes) const { return tenon::amax(tensor_of(*this), axes); }
Tensor TensorMethods::amax(const Axes& axes, const ReduceOptions& options) const { return tenon::amax(tensor_of(*this), axes, options); }
Tensor TensorMethods::amin(const Axes& axes) const { return tenon::amin(tensor_of(*this), axes); }
Tensor TensorMethods::amin(const Axes& axes, const ReduceOptions& options) const { return tenon::amin(tensor_of(*this), axes, options); }
Tensor TensorMethods::argmax(std::optional<std::int64_t> axis) const { return tenon::argmax(tensor_of(*this), axis); }
Tensor TensorMethods::argmax(std::optional<std::int64_t> axis, const ReduceOptions& options) const { return tenon::argmax(tensor_of(*this), axis, options); }
Tensor TensorMethods::argmin(std::optional<std::int64_t> axis) const { return tenon::argmin(tensor_of(*this), axis); }
Tensor TensorMethods::argmin(std::optional<std::int64_t> axis, const ReduceOptions& options) const { return tenon::argmin(tensor_of(*this), axis, options); }
Tensor TensorMethods::any(const Axes& axes) const { return tenon::any(tensor_of(*this), axes); }
Tensor TensorMethods::any(const Axes& axes, const ReduceOptions& options) const { return tenon::any(tensor_of(*this), axes, options); }
Tensor TensorMethods::all(const Axes& axes) const { return tenon::all(tensor_of(*this), axes); }
Tensor TensorMethods::all(const Axes& axes, const ReduceOptions& options) const { return tenon::all(tensor_of(*this), axes, options); }
Tensor TensorMethods::count_nonzero(const Axes& axes) const { return tenon::count_nonzero(tensor_of(*this), axes); }
Tensor TensorMethods::logsumexp(const Axes& axes) const { return tenon::logsumexp(tensor_of(*this), axes); }
Tensor TensorMethods::logsumexp(const Axes& axes, const ReduceOptions& options) const { return tenon::logsumexp(tensor_of(*this), axes, options); }
Tensor TensorMethods::var(const Axes& axes) const { return tenon::var(tensor_of(*this), axes); }
Tensor TensorMethods::var(const Axes& axes, const VarianceOptions& options) const { return tenon::var(tensor_of(*this), axes, options); }
Tensor TensorMethods::std(const Axes& axes) const { return tenon::std(tensor_of(*this), axes); }
Tensor TensorMethods::std(const Axes& axes, const VarianceOptions& options) const { return tenon::std(tensor_of(*this), axes, options); }
SpreadAndMean TensorMethods::var_mean(const Axes& axes) const { return tenon::var_mean(tensor_of(*this), axes); }
SpreadAndMean TensorMethods::var_mean(const Axes& axes, const VarianceOptions& options) const { return tenon::var_mean(tensor_of(*this), axes, options); }
SpreadAndMean TensorMethods::std_mean(const Axes& axes) const { return tenon::std_mean(tensor_of(*this), axes); }
SpreadAndMean TensorMethods::std_mean(const Axes& axes, const VarianceOptions& options) const { return tenon::std_mean(tensor_of(*this), axes, options); }
Tensor TensorMethods::norm(double p, const Axes& axes) const { return tenon::norm(tensor_of(*this), p, axes); }
Tensor TensorMethods::norm(double p, const Axes& axes, const ReduceOptions& options) const { return tenon::norm(tensor_of(*this), p, axes, options); }
Tensor TensorMethods::cumsum(std::int64_t axis) const { return tenon::cumsum(tensor_of(*this), axis); }
Tensor TensorMethods::cumsum(std::int64_t axis, const DTypeOptions& options) const { return tenon::cumsum(tensor_of(*this), axis, options); }
const Tensor& TensorMethods::cumsum_(std::int64_t axis) const& { return updated("cumsum_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cumsum(old, axis); }); }
const Tensor& TensorMethods::cumsum_(std::int64_t axis, const DTypeOptions& options) const& { return updated("cumsum_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cumsum(old, axis, options); }); }
Tensor TensorMethods::cumprod(std::int64_t axis) const { return tenon::cumprod(tensor_of(*this), axis); }
Tensor TensorMethods::cumprod(std::int64_t axis, const DTypeOptions& options) const { return tenon::cumprod(tensor_of(*this), axis, options); }
const Tensor& TensorMethods::cumprod_(std::int64_t axis) const& { return updated("cumprod_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cumprod(old, axis); }); }
const Tensor& TensorMethods::cumprod_(std::int64_t axis, const DTypeOptions& options) const& { return updated("cumprod_", {tensor_of(*this)}, [&](const Tensor& old) { return tenon::cumprod(old, axis, options); }); }
Tensor TensorMethods::logcumsumexp(std::int64_t axis) const { return tenon::logcumsumexp(tensor_of(*this), axis); }
Tensor TensorMethods::diff(std::int64_t order, std::int64_t axis) const { return tenon::diff(tensor_of(*this), order, axis); }
Tensor TensorMethods::diff(std::int64_t order, std::int64_t axis, const DiffOptions& options) const { return tenon::diff(tensor_of(*this), order, axis, options); }
ValuesAndIndices TensorMethods::sort(std::int64_t axis) const { return tenon::sort(tensor_of(*this), axis); }
ValuesAndIndices TensorMethods::sort(std::int64_t axis, const SortOptions& options) const { return tenon::sort(tensor_of(*this), axis, options); }
Tensor TensorMethods::argsort(std::int64_t axis) const { return tenon::argsort(tensor_of(*this), axis); }
Tensor TensorMethods::argsort(std::int64_t axis, const SortOptions& options) const { return tenon::argsort(tensor_of(*this), axis, options); }
ValuesAndIndices TensorMethods::topk(std::int64_t k, std::int64_t axis) const { return tenon::topk(tensor_of(*this), k, axis); }
ValuesAndIndices TensorMethods::topk(std::int64_t k, std::int64_t axis, const TopkOptions& options) const { return tenon::topk(tensor_of(*this), k, axis, options); }
ValuesAndIndices TensorMethods::cummax(std::int64_t axis) const { return tenon::cummax(tensor_of(*this), axis); }
ValuesAndIndices TensorMethods::cummin(std::int64_t axis) const { return tenon::cummin(tensor_of(*this), axis); }
Tensor TensorMethods::max() const { return tenon::max(tensor_of(*this)); }
Tensor TensorMethods::max(const Tensor& b) const { return tenon::max(tensor_of(*this), b); }
ValuesAndIndices TensorMethods::max(std::int64_t axis) const { return tenon::max(tensor_of(*this), axis); }
ValuesAndIndices TensorMethods::max(std::int64_t axis, const ReduceOptions& options) const { return tenon::max(tensor_of(*this), axis, options); }
Tensor TensorMethods::min() const { return tenon::min(tensor_of(*this)); }
Tensor TensorMethods::min(const Tensor& b) const { return tenon::min(tensor_of(*this), b); }
ValuesAndIndices TensorMethods::min(std::int64_t axis) const { return tenon::min(tensor_of(*this), axis); }
ValuesAndIndices TensorMethods::min(std::int64_t axis, const ReduceOptions& options) const { return tenon::min(tensor_of(*this), axis, options); }
Tensor TensorMethods::median() const { return tenon::median(tensor_of(*this)); }
ValuesAndIndices TensorMethods::median(std::int64_t axis) const { return tenon::median(tensor_of(*this), axis); }
ValuesAndIndices TensorMethods::median(std::int64_t axis, const ReduceOptions& options) const { return tenon::median(tensor_of(*this), axis, options); }
ValuesAndIndices TensorMethods::kthvalue(std::int64_t k, std::int64_t axis) const { return tenon::kthvalue(tensor_of(*this), k, axis); }
ValuesAndIndices TensorMethods::kthvalue(std::int64_t k, std::int64_t axis, const ReduceOptions& options) const { return tenon::kthvalue(tensor_of(*this), k, axis, options); }
Tensor TensorMethods::quantile(const TensorOrScalar& q, std::optional<std::int64_t> axis) const { return tenon::quantile(tensor_of(*this), q, axis); }
Tensor TensorMethods::quantile(const TensorOrScalar& q, std::optional<std::int64_t> axis, const QuantileOptions& options) const { return tenon::quantile(tensor_of(*this), q, axis, options); }
Tensor TensorMethods::isclose(const Tensor& b) const { return tenon::isclose(tensor_of(*this), b); }
Tensor TensorMethods::isclose(const Tensor& b, const CloseOptions& options) const { return tenon::isclose(tensor_of(*this), b, options); }
bool TensorMethods::allclose(const Tensor& b) const { return tenon::allclose(tensor_of(*this), b); }
bool TensorMethods::allclose(const Tensor& b, const CloseOptions& options) const { return tenon::allclose(tensor_of(*this), b, options); }
bool TensorMethods::equal(const Tensor& b) const { return tenon::equal(tensor_of(*this), b); }
Tensor TensorMethods::searchsorted(const TensorOrScalar& values) const { return tenon::searchsorted(tensor_of(*this), values); }
Tensor TensorMethods::searchsorted(const TensorOrScalar& values, const SearchOptions& options) const { return tenon::searchsorted(tensor_of(*this), values, options); }
Tensor TensorMethods::bucketize(const Tensor& boundaries) const { return tenon::bucketize(tensor_of(*this), boundaries); }
Tensor TensorMethods::bucketize(const Tensor& boundaries, const SearchOptions& options) const { return tenon::bucketize(tensor_of(*this), boundaries, options); }
Tensor TensorMethods::isin(const Tensor& candidates) const { return tenon::isin(tensor_of(*this), candidates); }
Tensor TensorMethods::isin(const Tensor& candidates, const IsinOptions& options) const { return tenon::isin(tensor_of(*this), candidates, options); }
Tensor TensorMethods::bincount() const { return tenon::bincount(tensor_of(*this)); }
Tensor TensorMethods::bincount(const BincountOptions& options) const { return tenon::bincount(tensor_of(*this), options); }
Tensor TensorMethods::unique() const { return tenon::unique(tensor_of(*this)); }
UniqueResult TensorMethods::unique(const UniqueOptions& options) const { return tenon::unique(tensor_of(*this), options); }
Tensor TensorMethods::tile(const Shape& counts) const { return tenon::tile(tensor_of(*this), counts); }
Tensor TensorMethods::repeat_interleave(std::int64_t count, std::optional<std::int64_t> axis) const { return tenon::repeat_interleave(tensor_of(*this), count, axis); }
Tensor TensorMethods::repeat_interleave(const Tensor& counts, std::optional<std::int64_t> axis) const { return tenon::repeat_interleave(tensor_of(*this), counts, axis); }
Tensor TensorMethods::repeat_interleave(const Tensor& counts, std::optional<std::int64_t> axis, const RepeatInterleaveOptions& options) const { return tenon::repeat_interleave(tensor_of(*this), counts, axis, options); }
Tensor TensorMethods::diag(std::int64_t offset) const { return tenon::diag(tensor_of(*this), offset); }
Tensor TensorMethods::diag_embed(std::int64_t offset, std::int64_t a, std::int64_t b) const { return tenon::diag_embed(tensor_of(*this), offset, a, b); }
Tensor TensorMethods::pixel_shuffle(std::int64_t factor) const { return tenon::pixel_shuffle(tensor_of(*this), factor); }
Tensor TensorMethods::pixel_unshuffle(std::int64_t factor) const { return tenon::pixel_unshuffle(tensor_of(*this), factor); }
Tensor TensorMethods::reshape(const Shape& shape) const { return tenon::reshape(tensor_of(*this), shape); }
Tensor TensorMethods::view(const Shape& shape) const { return tenon::view(tensor_of(*this), shape); }
Tensor TensorMethods::unflatten(std::int64_t axis, const Shape& sizes) const { return tenon::unflatten(tensor_of(*this), axis, sizes); }
Tensor TensorMethods::flatten(std::int64_t first, std::int64_t last) const { return tenon::flatten(tensor_of(*this), first, last); }
Tensor TensorMethods::squeeze() const { return tenon::squeeze(tensor_of(*this)); }
Tensor TensorMethods::squeeze(const Axes& axes) const { return tenon::squeeze(tensor_of(*this), axes); }
Tensor TensorMethods::unsqueeze(std::int64_t axis) const { return tenon::unsqueeze(tensor_of(*this), axis); }
Tensor TensorMethods::transpose(std::int64_t a, std::int64_t b) const { return tenon::transpose(tensor_of(*this), a, b); }
Tensor TensorMethods::permute(const Axes& order) const { return tenon::permute(tensor_of(*this), order); }
Tensor TensorMethods::movedim(const Axes& source, const Axes& destination) const { return tenon::movedim(tensor_of(*this), source, destination); }
Tensor TensorMethods::expand(const Shape& shape) const { return tenon::expand(tensor_of(*this), shape); }
Tensor TensorMethods::broadcast_to(const Shape& shape) const { return tenon::broadcast_to(tensor_of(*this), shape); }
std::vector<Tensor> TensorMethods::split(std::int64_t size, std::int64_t axis) const { return tenon::split(tensor_of(*this), size, axis); }
std::vector<Tensor> TensorMethods::split(const Shape& sizes, std::int64_t axis) const { return tenon::split(tensor_of(*this), sizes, axis); }
std::vector<Tensor> TensorMethods::chunk(std::int64_t count, std::int64_t axis) const { return tenon::chunk(tensor_of(*this), count, axis); }
std::vector<Tensor> TensorMethods::tensor_split(std::int64_t count, std::int64_t axis) const { return tenon::tensor_split(tensor_of(*this), count, axis); }
std::vector<Tensor> TensorMethods::tensor_split(std::initializer_list<std::int64_t> positions, std::int64_t axis) const { return tenon::tensor_split(tensor_of(*this), positions, axis); }
std::vector<Tensor> TensorMethods::tensor_split(const Shape& positions, std::int64_t axis) const { return tenon::tensor_split(tensor_of(*this), positions, axis); }
std::vector<Tensor> TensorMethods::unbind(std::int64_t axis) const { return tenon::unbind(tensor_of(*this), axis); }
Tensor TensorMethods::unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const { return tenon::unfold(tensor_of(*this), axis, size, step); }
Tensor TensorMethods::as_strided(const Shape& shape, const Strides& strides, std::optional<std::int64_t> offset) const { return tenon::as_strided(tensor_of(*this), shape, strides, offset); }
const Tensor& TensorMethods::copy_(const Tensor& source) const& { return detail::copy_(tensor_of(*this), source); }
const Tensor& TensorMethods::fill_(const TensorOrScalar& value) const& { return detail::fill_(tensor_of(*this), value); }
const Tensor& TensorMethods::zero_() const& { return detail::zero_(tensor_of(*this)); }
const Tensor& TensorMethods::add_(const TensorOrScalar& other) const& { return detail::add_(tensor_of(*this), other); }
const Tensor& TensorMethods::add_(const TensorOrScalar& other, const AddOptions& options) const& { return detail::add_(tensor_of(*this), other, options); }
const Tensor& TensorMethods::sub_(const TensorOrScalar& other) const& { return detail::sub_(tensor_of(*this), other); }
const Tensor& TensorMethods::sub_(const TensorOrScalar& other, const AddOptions& options) const& { return detail::sub_(tensor_of(*this), other, options); }
const Tensor& TensorMethods::mul_(const TensorOrScalar& other) const& { return detail::mul_(tensor_of(*this), other); }
const Tensor& TensorMethods::div_(const TensorOrScalar& other) const& { return detail::div_(tensor_of(*this), other); }
const Tensor& TensorMethods::pow_(const TensorOrScalar& exponent) const& { return detail::pow_(tensor_of(*this), exponent); }
const Tensor& TensorMethods::floor_divide_(const TensorOrScalar& other) const& { return detail::floor_divide_(tensor_of(*this), other); }
const Tensor& TensorMethods::remainder_(const TensorOrScalar& other) const& { return detail::remainder_(tensor_of(*this), other); }
const Tensor& TensorMethods::neg_() const& { return detail::neg_(tensor_of(*this)); }
const Tensor& TensorMethods::relu_() const& { return detail::relu_(tensor_of(*this)); }
const Tensor& TensorMethods::clamp_(const std::optional<TensorOrScalar>& min) const& { return detail::clamp_(tensor_of(*this), min); }
const Tensor& TensorMethods::clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const& { return detail::clamp_(tensor_of(*this), min, max); }
const Tensor& TensorMethods::masked_fill_(const Tensor& mask, const TensorOrScalar& value) const& { return detail::masked_fill_(tensor_of(*this), mask, value); }
const Tensor& TensorMethods::scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const& { return detail::scatter_(tensor_of(*this), axis, index, source); }
const Tensor& TensorMethods::scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const& { return detail::scatter_add_(tensor_of(*this), axis, index, source); }
const Tensor& TensorMethods::index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const& { return detail::index_add_(tensor_of(*this), axis, index, source); }
const Tensor& TensorMethods::index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) const& { return detail::index_add_(tensor_of(*this), axis, index, source, options); }
const Tensor& TensorMethods::index_copy_(std::int64_t axis, const Tensor& index, const Tensor& source) const& { return detail::index_copy_(tensor_of(*this), axis, index, source); }
const Tensor& TensorMethods::index_put_(const std::vector<Index>& indices, const TensorOrScalar& values) const& { return detail::index_put_(tensor_of(*this), indices, values); }
const Tensor& TensorMethods::index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) const& { return detail::index_put_(tensor_of(*this), indices, values, options); }
const Tensor& TensorMethods::uniform_(double low, double high) const& { return detail::uniform_(tensor_of(*this), low, high); }
const Tensor& TensorMethods::normal_(double mean, double std) const& { return detail::normal_(tensor_of(*this), mean, std); }
const Tensor& TensorMethods::bernoulli_(double p) const& { return detail::bernoulli_(tensor_of(*this), p); }
const Tensor& TensorMethods::exponential_(double rate) const& { return detail::exponential_(tensor_of(*this), rate); }

}  // namespace tenon::detail
