#pragma once

// The ops as methods. Each is described at its free function.
// Written by scripts/make_methods.py; change the op's declaration, not this file.

// clang-format off
#include <tenon/dtype.hpp>
#include <tenon/shape.hpp>
#include <optional>

namespace tenon {

struct ReduceOptions;
class Tensor;
struct Index;
class TensorOrScalar;
struct GeluOptions;
struct SoftplusOptions;
struct AttentionOptions;
struct RotaryOptions;
struct ConvOptions;
struct ConvTransposeOptions;
struct FoldOptions;
struct PairwiseDistanceOptions;
struct NormalizeOptions;
struct PadOptions;
enum class ScatterReduction : std::uint8_t;
struct ScatterReduceOptions;
struct IndexPutOptions;
struct LayerNormOptions;
struct RmsNormOptions;
struct GroupNormOptions;
struct BatchNormOptions;
struct InstanceNormOptions;
struct EmbeddingOptions;
struct EmbeddingBagOptions;
struct DropoutOptions;
struct CrossEntropyOptions;
struct NllLossOptions;
struct LossOptions;
struct HuberLossOptions;
struct SmoothL1LossOptions;
struct BceOptions;
struct BceWithLogitsOptions;
struct KlDivOptions;
struct AddOptions;
struct DivOptions;
struct AddcmulOptions;
struct NanToNumOptions;
struct MaxPoolOptions;
struct AvgPoolOptions;
struct InterpolateOptions;
struct GridSampleOptions;
struct AffineGridOptions;
struct AddmmOptions;
struct MultinomialOptions;
struct VarianceOptions;
struct SpreadAndMean;
struct DTypeOptions;
struct DiffOptions;
struct SortOptions;
struct TopkOptions;
struct ValuesAndIndices;
struct QuantileOptions;
struct CloseOptions;
struct SearchOptions;
struct IsinOptions;
struct BincountOptions;
struct UniqueOptions;
struct UniqueResult;
struct RepeatInterleaveOptions;

namespace detail {

class TENON_API TensorMethods {
 public:
  Tensor relu() const;
  Tensor sigmoid() const;
  const Tensor& sigmoid_() const&;
  const Tensor& sigmoid_() && { return sigmoid_(); }
  const Tensor& sigmoid_() const&& = delete;
  Tensor silu() const;
  const Tensor& silu_() const&;
  const Tensor& silu_() && { return silu_(); }
  const Tensor& silu_() const&& = delete;
  Tensor leaky_relu(double negative_slope = 0.01) const;
  Tensor elu(double alpha = 1) const;
  Tensor gelu() const;
  Tensor gelu(const GeluOptions& options) const;
  Tensor softplus() const;
  Tensor softplus(const SoftplusOptions& options) const;
  Tensor relu6() const;
  Tensor hardsigmoid() const;
  Tensor hardswish() const;
  Tensor mish() const;
  Tensor selu() const;
  Tensor logsigmoid() const;
  Tensor softsign() const;
  Tensor tanhshrink() const;
  Tensor celu(double alpha = 1) const;
  Tensor hardtanh(double min = -1, double max = 1) const;
  Tensor softshrink(double lambda = 0.5) const;
  Tensor hardshrink(double lambda = 0.5) const;
  Tensor threshold(double limit, double value) const;
  Tensor prelu(const Tensor& weight) const;
  Tensor glu(std::int64_t axis = -1) const;
  Tensor scaled_dot_product_attention(const Tensor& key, const Tensor& value) const;
  Tensor scaled_dot_product_attention(const Tensor& key, const Tensor& value, const AttentionOptions& options) const;
  Tensor rotary_embedding() const;
  Tensor rotary_embedding(const RotaryOptions& options) const;
  Tensor bitwise_and(const TensorOrScalar& b) const;
  const Tensor& bitwise_and_(const TensorOrScalar& b) const&;
  const Tensor& bitwise_and_(const TensorOrScalar& b) && { return bitwise_and_(b); }
  const Tensor& bitwise_and_(const TensorOrScalar& b) const&& = delete;
  Tensor bitwise_or(const TensorOrScalar& b) const;
  const Tensor& bitwise_or_(const TensorOrScalar& b) const&;
  const Tensor& bitwise_or_(const TensorOrScalar& b) && { return bitwise_or_(b); }
  const Tensor& bitwise_or_(const TensorOrScalar& b) const&& = delete;
  Tensor bitwise_xor(const TensorOrScalar& b) const;
  const Tensor& bitwise_xor_(const TensorOrScalar& b) const&;
  const Tensor& bitwise_xor_(const TensorOrScalar& b) && { return bitwise_xor_(b); }
  const Tensor& bitwise_xor_(const TensorOrScalar& b) const&& = delete;
  Tensor bitwise_not() const;
  const Tensor& bitwise_not_() const&;
  const Tensor& bitwise_not_() && { return bitwise_not_(); }
  const Tensor& bitwise_not_() const&& = delete;
  Tensor bitwise_left_shift(const TensorOrScalar& b) const;
  const Tensor& bitwise_left_shift_(const TensorOrScalar& b) const&;
  const Tensor& bitwise_left_shift_(const TensorOrScalar& b) && { return bitwise_left_shift_(b); }
  const Tensor& bitwise_left_shift_(const TensorOrScalar& b) const&& = delete;
  Tensor bitwise_right_shift(const TensorOrScalar& b) const;
  const Tensor& bitwise_right_shift_(const TensorOrScalar& b) const&;
  const Tensor& bitwise_right_shift_(const TensorOrScalar& b) && { return bitwise_right_shift_(b); }
  const Tensor& bitwise_right_shift_(const TensorOrScalar& b) const&& = delete;
  Tensor real() const;
  Tensor imag() const;
  Tensor view_as_real() const;
  Tensor view_as_complex() const;
  Tensor conj() const;
  Tensor angle() const;
  Tensor sgn() const;
  Tensor vdot(const Tensor& b) const;
  Tensor conv1d(const Tensor& weight) const;
  Tensor conv1d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv1d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const;
  Tensor conv2d(const Tensor& weight) const;
  Tensor conv2d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv2d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const;
  Tensor conv3d(const Tensor& weight) const;
  Tensor conv3d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv3d(const Tensor& weight, const Tensor& bias, const ConvOptions& options) const;
  Tensor conv_transpose1d(const Tensor& weight) const;
  Tensor conv_transpose1d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv_transpose1d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const;
  Tensor conv_transpose2d(const Tensor& weight) const;
  Tensor conv_transpose2d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv_transpose2d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const;
  Tensor conv_transpose3d(const Tensor& weight) const;
  Tensor conv_transpose3d(const Tensor& weight, const Tensor& bias) const;
  Tensor conv_transpose3d(const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) const;
  Tensor unfold(const PerAxis& kernel_size) const;
  Tensor unfold(const PerAxis& kernel_size, const FoldOptions& options) const;
  Tensor fold(const PerAxis& output_size, const PerAxis& kernel_size) const;
  Tensor fold(const PerAxis& output_size, const PerAxis& kernel_size, const FoldOptions& options) const;
  Tensor one_hot(std::int64_t classes = -1) const;
  Tensor cdist(const Tensor& b, double p = 2) const;
  Tensor pdist(double p = 2) const;
  Tensor pairwise_distance(const Tensor& b) const;
  Tensor pairwise_distance(const Tensor& b, const PairwiseDistanceOptions& options) const;
  Tensor normalize() const;
  Tensor normalize(const NormalizeOptions& options) const;
  Tensor cosine_similarity(const Tensor& b, std::int64_t axis = 1, double eps = 1e-8) const;
  Tensor pad(const Shape& widths) const;
  Tensor pad(const Shape& widths, const PadOptions& options) const;
  Tensor flip(const Axes& axes) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor flip(T... sizes) const;
  Tensor roll(const Axes& shifts, const Axes& axes = {}) const;
  Tensor repeat(const Shape& counts) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor repeat(T... sizes) const;
  Tensor tril(std::int64_t diagonal = 0) const;
  const Tensor& tril_(std::int64_t diagonal = 0) const&;
  const Tensor& tril_(std::int64_t diagonal = 0) && { return tril_(diagonal); }
  const Tensor& tril_(std::int64_t diagonal = 0) const&& = delete;
  Tensor triu(std::int64_t diagonal = 0) const;
  const Tensor& triu_(std::int64_t diagonal = 0) const&;
  const Tensor& triu_(std::int64_t diagonal = 0) && { return triu_(diagonal); }
  const Tensor& triu_(std::int64_t diagonal = 0) const&& = delete;
  Tensor gather(std::int64_t axis, const Tensor& index) const;
  Tensor index_select(std::int64_t axis, const Tensor& index) const;
  Tensor scatter(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const;
  Tensor scatter_add(std::int64_t axis, const Tensor& index, const Tensor& source) const;
  Tensor index_add(std::int64_t axis, const Tensor& index, const Tensor& source) const;
  Tensor index_add(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) const;
  template <detail::Number T> Tensor index_add(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) const;
  Tensor index_copy(std::int64_t axis, const Tensor& index, const Tensor& source) const;
  Tensor index_fill(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) const;
  const Tensor& index_fill_(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) const&;
  const Tensor& index_fill_(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) && { return index_fill_(axis, index, value); }
  const Tensor& index_fill_(std::int64_t axis, const Tensor& index, const TensorOrScalar& value) const&& = delete;
  Tensor scatter_reduce(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) const;
  Tensor scatter_reduce(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) const;
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) const&;
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) && { return scatter_reduce_(axis, index, source, reduction); }
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction) const&& = delete;
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) const&;
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) && { return scatter_reduce_(axis, index, source, reduction, options); }
  const Tensor& scatter_reduce_(std::int64_t axis, const Tensor& index, const Tensor& source, ScatterReduction reduction, const ScatterReduceOptions& options) const&& = delete;
  Tensor index_put(const std::vector<Index>& indices, const TensorOrScalar& values) const;
  Tensor index_put(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) const;
  template <std::same_as<bool> T> Tensor index_put(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) const;
  Tensor take_along_dim(const Tensor& index, std::optional<std::int64_t> axis = {}) const;
  Tensor slice_scatter(const Tensor& source, std::int64_t axis = 0, std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {}, std::int64_t step = 1) const;
  Tensor select_scatter(const Tensor& source, std::int64_t axis, std::int64_t position) const;
  Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value) const;
  Tensor masked_scatter(const Tensor& mask, const Tensor& source) const;
  const Tensor& masked_scatter_(const Tensor& mask, const Tensor& source) const&;
  const Tensor& masked_scatter_(const Tensor& mask, const Tensor& source) && { return masked_scatter_(mask, source); }
  const Tensor& masked_scatter_(const Tensor& mask, const Tensor& source) const&& = delete;
  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;
  Tensor softmax(std::int64_t axis) const;
  Tensor softmax(std::int64_t axis, const DTypeOptions& options) const;
  template <std::same_as<DType> T> Tensor softmax(std::int64_t axis, T dtype) const;
  Tensor log_softmax(std::int64_t axis) const;
  Tensor log_softmax(std::int64_t axis, const DTypeOptions& options) const;
  template <std::same_as<DType> T> Tensor log_softmax(std::int64_t axis, T dtype) const;
  Tensor layer_norm(const Shape& normalized_shape) const;
  Tensor layer_norm(const Shape& normalized_shape, const LayerNormOptions& options) const;
  Tensor rms_norm(const Shape& normalized_shape) const;
  Tensor rms_norm(const Shape& normalized_shape, const RmsNormOptions& options) const;
  Tensor group_norm(std::int64_t num_groups) const;
  Tensor group_norm(std::int64_t num_groups, const GroupNormOptions& options) const;
  Tensor batch_norm(const Tensor& running_mean, const Tensor& running_var) const;
  Tensor batch_norm(const Tensor& running_mean, const Tensor& running_var, const BatchNormOptions& options) const;
  Tensor instance_norm() const;
  Tensor instance_norm(const InstanceNormOptions& options) const;
  Tensor embedding(const Tensor& weight) const;
  Tensor embedding(const Tensor& weight, const EmbeddingOptions& options) const;
  Tensor embedding_bag(const Tensor& weight) const;
  Tensor embedding_bag(const Tensor& weight, const EmbeddingBagOptions& options) const;
  Tensor dropout(double p = 0.5) const;
  Tensor dropout(double p, const DropoutOptions& options) const;
  template <std::same_as<bool> T> Tensor dropout(double p, T training) const;
  Tensor dropout1d(double p = 0.5) const;
  Tensor dropout1d(double p, const DropoutOptions& options) const;
  template <std::same_as<bool> T> Tensor dropout1d(double p, T training) const;
  Tensor dropout2d(double p = 0.5) const;
  Tensor dropout2d(double p, const DropoutOptions& options) const;
  template <std::same_as<bool> T> Tensor dropout2d(double p, T training) const;
  Tensor dropout3d(double p = 0.5) const;
  Tensor dropout3d(double p, const DropoutOptions& options) const;
  template <std::same_as<bool> T> Tensor dropout3d(double p, T training) const;
  Tensor cross_entropy(const Tensor& target) const;
  Tensor cross_entropy(const Tensor& target, const CrossEntropyOptions& options) const;
  Tensor nll_loss(const Tensor& labels) const;
  Tensor nll_loss(const Tensor& labels, const NllLossOptions& options) const;
  Tensor mse_loss(const Tensor& target) const;
  Tensor mse_loss(const Tensor& target, const LossOptions& options) const;
  Tensor l1_loss(const Tensor& target) const;
  Tensor l1_loss(const Tensor& target, const LossOptions& options) const;
  Tensor huber_loss(const Tensor& target) const;
  Tensor huber_loss(const Tensor& target, const HuberLossOptions& options) const;
  Tensor smooth_l1_loss(const Tensor& target) const;
  Tensor smooth_l1_loss(const Tensor& target, const SmoothL1LossOptions& options) const;
  Tensor binary_cross_entropy(const Tensor& target) const;
  Tensor binary_cross_entropy(const Tensor& target, const BceOptions& options) const;
  Tensor binary_cross_entropy_with_logits(const Tensor& target) const;
  Tensor binary_cross_entropy_with_logits(const Tensor& target, const BceWithLogitsOptions& options) const;
  Tensor kl_div(const Tensor& target) const;
  Tensor kl_div(const Tensor& target, const KlDivOptions& options) const;
  Tensor add(const TensorOrScalar& b) const;
  Tensor sub(const TensorOrScalar& b) const;
  Tensor add(const TensorOrScalar& b, const AddOptions& options) const;
  template <detail::Number T> Tensor add(const TensorOrScalar& b, T alpha) const;
  Tensor sub(const TensorOrScalar& b, const AddOptions& options) const;
  template <detail::Number T> Tensor sub(const TensorOrScalar& b, T alpha) const;
  Tensor mul(const TensorOrScalar& b) const;
  Tensor div(const TensorOrScalar& b) const;
  Tensor div(const TensorOrScalar& b, const DivOptions& options) const;
  Tensor floor_divide(const TensorOrScalar& b) const;
  Tensor remainder(const TensorOrScalar& b) const;
  Tensor fmod(const TensorOrScalar& b) const;
  const Tensor& fmod_(const TensorOrScalar& b) const&;
  const Tensor& fmod_(const TensorOrScalar& b) && { return fmod_(b); }
  const Tensor& fmod_(const TensorOrScalar& b) const&& = delete;
  Tensor pow(const TensorOrScalar& exponent) const;
  Tensor atan2(const TensorOrScalar& x) const;
  Tensor minimum(const TensorOrScalar& b) const;
  Tensor maximum(const TensorOrScalar& b) const;
  Tensor clamp(const std::optional<TensorOrScalar>& min) const;
  Tensor clamp(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const;
  Tensor clip(const std::optional<TensorOrScalar>& min) const;
  Tensor clip(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const;
  const Tensor& clip_(const std::optional<TensorOrScalar>& min) const&;
  const Tensor& clip_(const std::optional<TensorOrScalar>& min) && { return clip_(min); }
  const Tensor& clip_(const std::optional<TensorOrScalar>& min) const&& = delete;
  const Tensor& clip_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&;
  const Tensor& clip_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) && { return clip_(min, max); }
  const Tensor& clip_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&& = delete;
  Tensor clamp_min(const TensorOrScalar& min) const;
  const Tensor& clamp_min_(const TensorOrScalar& min) const&;
  const Tensor& clamp_min_(const TensorOrScalar& min) && { return clamp_min_(min); }
  const Tensor& clamp_min_(const TensorOrScalar& min) const&& = delete;
  Tensor clamp_max(const TensorOrScalar& max) const;
  const Tensor& clamp_max_(const TensorOrScalar& max) const&;
  const Tensor& clamp_max_(const TensorOrScalar& max) && { return clamp_max_(max); }
  const Tensor& clamp_max_(const TensorOrScalar& max) const&& = delete;
  Tensor lerp(const Tensor& end, const TensorOrScalar& weight) const;
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) const&;
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) && { return lerp_(end, weight); }
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) const&& = delete;
  Tensor addcmul(const Tensor& a, const Tensor& b) const;
  Tensor addcmul(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const;
  template <detail::Number T> Tensor addcmul(const Tensor& a, const Tensor& b, T value) const;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b) const&;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b) && { return addcmul_(a, b); }
  const Tensor& addcmul_(const Tensor& a, const Tensor& b) const&& = delete;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const&;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) && { return addcmul_(a, b, options); }
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const&& = delete;
  template <detail::Number T> const Tensor& addcmul_(const Tensor& a, const Tensor& b, T value) const&;
  template <detail::Number T> const Tensor& addcmul_(const Tensor& a, const Tensor& b, T value) && { return addcmul_(a, b, value); }
  template <detail::Number T> const Tensor& addcmul_(const Tensor& a, const Tensor& b, T value) const&& = delete;
  Tensor addcdiv(const Tensor& a, const Tensor& b) const;
  Tensor addcdiv(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const;
  template <detail::Number T> Tensor addcdiv(const Tensor& a, const Tensor& b, T value) const;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b) const&;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b) && { return addcdiv_(a, b); }
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b) const&& = delete;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const&;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) && { return addcdiv_(a, b, options); }
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, const AddcmulOptions& options) const&& = delete;
  template <detail::Number T> const Tensor& addcdiv_(const Tensor& a, const Tensor& b, T value) const&;
  template <detail::Number T> const Tensor& addcdiv_(const Tensor& a, const Tensor& b, T value) && { return addcdiv_(a, b, value); }
  template <detail::Number T> const Tensor& addcdiv_(const Tensor& a, const Tensor& b, T value) const&& = delete;
  Tensor nan_to_num() const;
  Tensor nan_to_num(const NanToNumOptions& options) const;
  const Tensor& nan_to_num_() const&;
  const Tensor& nan_to_num_() && { return nan_to_num_(); }
  const Tensor& nan_to_num_() const&& = delete;
  const Tensor& nan_to_num_(const NanToNumOptions& options) const&;
  const Tensor& nan_to_num_(const NanToNumOptions& options) && { return nan_to_num_(options); }
  const Tensor& nan_to_num_(const NanToNumOptions& options) const&& = delete;
  Tensor eq(const TensorOrScalar& b) const;
  Tensor ne(const TensorOrScalar& b) const;
  Tensor lt(const TensorOrScalar& b) const;
  Tensor le(const TensorOrScalar& b) const;
  Tensor gt(const TensorOrScalar& b) const;
  Tensor ge(const TensorOrScalar& b) const;
  Tensor logical_and(const TensorOrScalar& b) const;
  const Tensor& logical_and_(const TensorOrScalar& b) const&;
  const Tensor& logical_and_(const TensorOrScalar& b) && { return logical_and_(b); }
  const Tensor& logical_and_(const TensorOrScalar& b) const&& = delete;
  Tensor logical_or(const TensorOrScalar& b) const;
  const Tensor& logical_or_(const TensorOrScalar& b) const&;
  const Tensor& logical_or_(const TensorOrScalar& b) && { return logical_or_(b); }
  const Tensor& logical_or_(const TensorOrScalar& b) const&& = delete;
  Tensor logical_xor(const TensorOrScalar& b) const;
  const Tensor& logical_xor_(const TensorOrScalar& b) const&;
  const Tensor& logical_xor_(const TensorOrScalar& b) && { return logical_xor_(b); }
  const Tensor& logical_xor_(const TensorOrScalar& b) const&& = delete;
  Tensor logical_not() const;
  const Tensor& logical_not_() const&;
  const Tensor& logical_not_() && { return logical_not_(); }
  const Tensor& logical_not_() const&& = delete;
  Tensor isnan() const;
  Tensor isinf() const;
  Tensor isfinite() const;
  Tensor neg() const;
  Tensor abs() const;
  const Tensor& abs_() const&;
  const Tensor& abs_() && { return abs_(); }
  const Tensor& abs_() const&& = delete;
  Tensor sign() const;
  const Tensor& sign_() const&;
  const Tensor& sign_() && { return sign_(); }
  const Tensor& sign_() const&& = delete;
  Tensor floor() const;
  const Tensor& floor_() const&;
  const Tensor& floor_() && { return floor_(); }
  const Tensor& floor_() const&& = delete;
  Tensor ceil() const;
  const Tensor& ceil_() const&;
  const Tensor& ceil_() && { return ceil_(); }
  const Tensor& ceil_() const&& = delete;
  Tensor round() const;
  const Tensor& round_() const&;
  const Tensor& round_() && { return round_(); }
  const Tensor& round_() const&& = delete;
  Tensor trunc() const;
  const Tensor& trunc_() const&;
  const Tensor& trunc_() && { return trunc_(); }
  const Tensor& trunc_() const&& = delete;
  Tensor frac() const;
  const Tensor& frac_() const&;
  const Tensor& frac_() && { return frac_(); }
  const Tensor& frac_() const&& = delete;
  Tensor square() const;
  const Tensor& square_() const&;
  const Tensor& square_() && { return square_(); }
  const Tensor& square_() const&& = delete;
  Tensor reciprocal() const;
  const Tensor& reciprocal_() const&;
  const Tensor& reciprocal_() && { return reciprocal_(); }
  const Tensor& reciprocal_() const&& = delete;
  Tensor sqrt() const;
  const Tensor& sqrt_() const&;
  const Tensor& sqrt_() && { return sqrt_(); }
  const Tensor& sqrt_() const&& = delete;
  Tensor rsqrt() const;
  const Tensor& rsqrt_() const&;
  const Tensor& rsqrt_() && { return rsqrt_(); }
  const Tensor& rsqrt_() const&& = delete;
  Tensor exp() const;
  const Tensor& exp_() const&;
  const Tensor& exp_() && { return exp_(); }
  const Tensor& exp_() const&& = delete;
  Tensor expm1() const;
  const Tensor& expm1_() const&;
  const Tensor& expm1_() && { return expm1_(); }
  const Tensor& expm1_() const&& = delete;
  Tensor log() const;
  const Tensor& log_() const&;
  const Tensor& log_() && { return log_(); }
  const Tensor& log_() const&& = delete;
  Tensor log1p() const;
  const Tensor& log1p_() const&;
  const Tensor& log1p_() && { return log1p_(); }
  const Tensor& log1p_() const&& = delete;
  Tensor sin() const;
  const Tensor& sin_() const&;
  const Tensor& sin_() && { return sin_(); }
  const Tensor& sin_() const&& = delete;
  Tensor cos() const;
  const Tensor& cos_() const&;
  const Tensor& cos_() && { return cos_(); }
  const Tensor& cos_() const&& = delete;
  Tensor tan() const;
  const Tensor& tan_() const&;
  const Tensor& tan_() && { return tan_(); }
  const Tensor& tan_() const&& = delete;
  Tensor asin() const;
  const Tensor& asin_() const&;
  const Tensor& asin_() && { return asin_(); }
  const Tensor& asin_() const&& = delete;
  Tensor acos() const;
  const Tensor& acos_() const&;
  const Tensor& acos_() && { return acos_(); }
  const Tensor& acos_() const&& = delete;
  Tensor atan() const;
  const Tensor& atan_() const&;
  const Tensor& atan_() && { return atan_(); }
  const Tensor& atan_() const&& = delete;
  Tensor sinh() const;
  const Tensor& sinh_() const&;
  const Tensor& sinh_() && { return sinh_(); }
  const Tensor& sinh_() const&& = delete;
  Tensor cosh() const;
  const Tensor& cosh_() const&;
  const Tensor& cosh_() && { return cosh_(); }
  const Tensor& cosh_() const&& = delete;
  Tensor tanh() const;
  const Tensor& tanh_() const&;
  const Tensor& tanh_() && { return tanh_(); }
  const Tensor& tanh_() const&& = delete;
  Tensor erf() const;
  const Tensor& erf_() const&;
  const Tensor& erf_() && { return erf_(); }
  const Tensor& erf_() const&& = delete;
  Tensor exp2() const;
  const Tensor& exp2_() const&;
  const Tensor& exp2_() && { return exp2_(); }
  const Tensor& exp2_() const&& = delete;
  Tensor log2() const;
  const Tensor& log2_() const&;
  const Tensor& log2_() && { return log2_(); }
  const Tensor& log2_() const&& = delete;
  Tensor log10() const;
  const Tensor& log10_() const&;
  const Tensor& log10_() && { return log10_(); }
  const Tensor& log10_() const&& = delete;
  Tensor asinh() const;
  const Tensor& asinh_() const&;
  const Tensor& asinh_() && { return asinh_(); }
  const Tensor& asinh_() const&& = delete;
  Tensor acosh() const;
  const Tensor& acosh_() const&;
  const Tensor& acosh_() && { return acosh_(); }
  const Tensor& acosh_() const&& = delete;
  Tensor atanh() const;
  const Tensor& atanh_() const&;
  const Tensor& atanh_() && { return atanh_(); }
  const Tensor& atanh_() const&& = delete;
  Tensor erfc() const;
  const Tensor& erfc_() const&;
  const Tensor& erfc_() && { return erfc_(); }
  const Tensor& erfc_() const&& = delete;
  Tensor lgamma() const;
  Tensor digamma() const;
  Tensor erfinv() const;
  const Tensor& erfinv_() const&;
  const Tensor& erfinv_() && { return erfinv_(); }
  const Tensor& erfinv_() const&& = delete;
  Tensor deg2rad() const;
  Tensor rad2deg() const;
  Tensor sinc() const;
  Tensor logit(std::optional<double> eps = {}) const;
  Tensor hypot(const TensorOrScalar& b) const;
  Tensor logaddexp(const TensorOrScalar& b) const;
  Tensor xlogy(const TensorOrScalar& y) const;
  Tensor max_pool1d(const PerAxis& kernel_size) const;
  Tensor max_pool1d(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  Tensor max_pool2d(const PerAxis& kernel_size) const;
  Tensor max_pool2d(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  Tensor max_pool3d(const PerAxis& kernel_size) const;
  Tensor max_pool3d(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  ValuesAndIndices max_pool1d_with_indices(const PerAxis& kernel_size) const;
  ValuesAndIndices max_pool1d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  ValuesAndIndices max_pool2d_with_indices(const PerAxis& kernel_size) const;
  ValuesAndIndices max_pool2d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  ValuesAndIndices max_pool3d_with_indices(const PerAxis& kernel_size) const;
  ValuesAndIndices max_pool3d_with_indices(const PerAxis& kernel_size, const MaxPoolOptions& options) const;
  Tensor avg_pool1d(const PerAxis& kernel_size) const;
  Tensor avg_pool1d(const PerAxis& kernel_size, const AvgPoolOptions& options) const;
  Tensor avg_pool2d(const PerAxis& kernel_size) const;
  Tensor avg_pool2d(const PerAxis& kernel_size, const AvgPoolOptions& options) const;
  Tensor avg_pool3d(const PerAxis& kernel_size) const;
  Tensor avg_pool3d(const PerAxis& kernel_size, const AvgPoolOptions& options) const;
  Tensor adaptive_avg_pool1d(const PerAxis& output_size) const;
  Tensor adaptive_avg_pool2d(const PerAxis& output_size) const;
  Tensor adaptive_avg_pool3d(const PerAxis& output_size) const;
  Tensor adaptive_max_pool1d(const PerAxis& output_size) const;
  Tensor adaptive_max_pool2d(const PerAxis& output_size) const;
  Tensor adaptive_max_pool3d(const PerAxis& output_size) const;
  ValuesAndIndices adaptive_max_pool1d_with_indices(const PerAxis& output_size) const;
  ValuesAndIndices adaptive_max_pool2d_with_indices(const PerAxis& output_size) const;
  ValuesAndIndices adaptive_max_pool3d_with_indices(const PerAxis& output_size) const;
  Tensor interpolate(const InterpolateOptions& options) const;
  Tensor grid_sample(const Tensor& grid) const;
  Tensor grid_sample(const Tensor& grid, const GridSampleOptions& options) const;
  Tensor affine_grid(const Shape& size) const;
  Tensor affine_grid(const Shape& size, const AffineGridOptions& options) const;
  Tensor matmul(const Tensor& b) const;
  Tensor linear(const Tensor& weight) const;
  Tensor linear(const Tensor& weight, const Tensor& bias) const;
  Tensor dot(const Tensor& b) const;
  Tensor outer(const Tensor& b) const;
  Tensor mm(const Tensor& b) const;
  Tensor bmm(const Tensor& b) const;
  Tensor mv(const Tensor& b) const;
  Tensor addmm(const Tensor& a, const Tensor& b) const;
  Tensor addmm(const Tensor& a, const Tensor& b, const AddmmOptions& options) const;
  const Tensor& addmm_(const Tensor& a, const Tensor& b) const&;
  const Tensor& addmm_(const Tensor& a, const Tensor& b) && { return addmm_(a, b); }
  const Tensor& addmm_(const Tensor& a, const Tensor& b) const&& = delete;
  const Tensor& addmm_(const Tensor& a, const Tensor& b, const AddmmOptions& options) const&;
  const Tensor& addmm_(const Tensor& a, const Tensor& b, const AddmmOptions& options) && { return addmm_(a, b, options); }
  const Tensor& addmm_(const Tensor& a, const Tensor& b, const AddmmOptions& options) const&& = delete;
  Tensor baddbmm(const Tensor& a, const Tensor& b) const;
  Tensor baddbmm(const Tensor& a, const Tensor& b, const AddmmOptions& options) const;
  Tensor tensordot(const Tensor& b, std::int64_t count = 2) const;
  Tensor tensordot(const Tensor& b, const Axes& axes_of_a, const Axes& axes_of_b) const;
  Tensor kron(const Tensor& b) const;
  Tensor cross(const Tensor& b, std::optional<std::int64_t> axis = {}) const;
  Tensor trace() const;
  Tensor bernoulli() const;
  Tensor multinomial(std::int64_t count) const;
  Tensor multinomial(std::int64_t count, const MultinomialOptions& options) const;
  template <std::same_as<DType> T> Tensor sum(T dtype) const;
  template <std::same_as<DType> T> Tensor sum(const Axes& axes, bool keepdim, T dtype) const;
  Tensor sum(const Axes& axes = {}) const;
  Tensor sum(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor sum(const Axes& axes, T keepdim) const;
  template <std::same_as<DType> T> Tensor prod(T dtype) const;
  template <std::same_as<DType> T> Tensor prod(const Axes& axes, bool keepdim, T dtype) const;
  Tensor prod(const Axes& axes = {}) const;
  Tensor prod(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor prod(const Axes& axes, T keepdim) const;
  template <std::same_as<DType> T> Tensor mean(T dtype) const;
  template <std::same_as<DType> T> Tensor mean(const Axes& axes, bool keepdim, T dtype) const;
  Tensor mean(const Axes& axes = {}) const;
  Tensor mean(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor mean(const Axes& axes, T keepdim) const;
  Tensor nansum(const Axes& axes = {}) const;
  Tensor nansum(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor nansum(const Axes& axes, T keepdim) const;
  Tensor nanmean(const Axes& axes = {}) const;
  Tensor nanmean(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor nanmean(const Axes& axes, T keepdim) const;
  Tensor amax(const Axes& axes = {}) const;
  Tensor amax(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor amax(const Axes& axes, T keepdim) const;
  Tensor amin(const Axes& axes = {}) const;
  Tensor amin(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor amin(const Axes& axes, T keepdim) const;
  Tensor argmax(std::optional<std::int64_t> axis = {}) const;
  Tensor argmax(std::optional<std::int64_t> axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor argmax(std::optional<std::int64_t> axis, T keepdim) const;
  Tensor argmin(std::optional<std::int64_t> axis = {}) const;
  Tensor argmin(std::optional<std::int64_t> axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor argmin(std::optional<std::int64_t> axis, T keepdim) const;
  Tensor any(const Axes& axes = {}) const;
  Tensor any(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor any(const Axes& axes, T keepdim) const;
  Tensor all(const Axes& axes = {}) const;
  Tensor all(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor all(const Axes& axes, T keepdim) const;
  Tensor count_nonzero(const Axes& axes = {}) const;
  Tensor logsumexp(const Axes& axes = {}) const;
  Tensor logsumexp(const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor logsumexp(const Axes& axes, T keepdim) const;
  Tensor var(const Axes& axes = {}) const;
  Tensor var(const Axes& axes, const VarianceOptions& options) const;
  Tensor std(const Axes& axes = {}) const;
  Tensor std(const Axes& axes, const VarianceOptions& options) const;
  SpreadAndMean var_mean(const Axes& axes = {}) const;
  SpreadAndMean var_mean(const Axes& axes, const VarianceOptions& options) const;
  SpreadAndMean std_mean(const Axes& axes = {}) const;
  SpreadAndMean std_mean(const Axes& axes, const VarianceOptions& options) const;
  Tensor norm(double p = 2, const Axes& axes = {}) const;
  Tensor norm(double p, const Axes& axes, const ReduceOptions& options) const;
  template <std::same_as<bool> T> Tensor norm(double p, const Axes& axes, T keepdim) const;
  Tensor cumsum(std::int64_t axis) const;
  Tensor cumsum(std::int64_t axis, const DTypeOptions& options) const;
  template <std::same_as<DType> T> Tensor cumsum(std::int64_t axis, T dtype) const;
  const Tensor& cumsum_(std::int64_t axis) const&;
  const Tensor& cumsum_(std::int64_t axis) && { return cumsum_(axis); }
  const Tensor& cumsum_(std::int64_t axis) const&& = delete;
  const Tensor& cumsum_(std::int64_t axis, const DTypeOptions& options) const&;
  const Tensor& cumsum_(std::int64_t axis, const DTypeOptions& options) && { return cumsum_(axis, options); }
  const Tensor& cumsum_(std::int64_t axis, const DTypeOptions& options) const&& = delete;
  template <std::same_as<DType> T> const Tensor& cumsum_(std::int64_t axis, T dtype) const&;
  template <std::same_as<DType> T> const Tensor& cumsum_(std::int64_t axis, T dtype) && { return cumsum_(axis, dtype); }
  template <std::same_as<DType> T> const Tensor& cumsum_(std::int64_t axis, T dtype) const&& = delete;
  Tensor cumprod(std::int64_t axis) const;
  Tensor cumprod(std::int64_t axis, const DTypeOptions& options) const;
  template <std::same_as<DType> T> Tensor cumprod(std::int64_t axis, T dtype) const;
  const Tensor& cumprod_(std::int64_t axis) const&;
  const Tensor& cumprod_(std::int64_t axis) && { return cumprod_(axis); }
  const Tensor& cumprod_(std::int64_t axis) const&& = delete;
  const Tensor& cumprod_(std::int64_t axis, const DTypeOptions& options) const&;
  const Tensor& cumprod_(std::int64_t axis, const DTypeOptions& options) && { return cumprod_(axis, options); }
  const Tensor& cumprod_(std::int64_t axis, const DTypeOptions& options) const&& = delete;
  template <std::same_as<DType> T> const Tensor& cumprod_(std::int64_t axis, T dtype) const&;
  template <std::same_as<DType> T> const Tensor& cumprod_(std::int64_t axis, T dtype) && { return cumprod_(axis, dtype); }
  template <std::same_as<DType> T> const Tensor& cumprod_(std::int64_t axis, T dtype) const&& = delete;
  Tensor logcumsumexp(std::int64_t axis) const;
  Tensor diff(std::int64_t order = 1, std::int64_t axis = -1) const;
  Tensor diff(std::int64_t order, std::int64_t axis, const DiffOptions& options) const;
  ValuesAndIndices sort(std::int64_t axis = -1) const;
  ValuesAndIndices sort(std::int64_t axis, const SortOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices sort(std::int64_t axis, T descending) const;
  Tensor argsort(std::int64_t axis = -1) const;
  Tensor argsort(std::int64_t axis, const SortOptions& options) const;
  template <std::same_as<bool> T> Tensor argsort(std::int64_t axis, T descending) const;
  ValuesAndIndices topk(std::int64_t k, std::int64_t axis = -1) const;
  ValuesAndIndices topk(std::int64_t k, std::int64_t axis, const TopkOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices topk(std::int64_t k, std::int64_t axis, T largest) const;
  ValuesAndIndices cummax(std::int64_t axis) const;
  ValuesAndIndices cummin(std::int64_t axis) const;
  Tensor max() const;
  Tensor max(const Tensor& b) const;
  ValuesAndIndices max(std::int64_t axis) const;
  ValuesAndIndices max(std::int64_t axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices max(std::int64_t axis, T keepdim) const;
  Tensor min() const;
  Tensor min(const Tensor& b) const;
  ValuesAndIndices min(std::int64_t axis) const;
  ValuesAndIndices min(std::int64_t axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices min(std::int64_t axis, T keepdim) const;
  Tensor median() const;
  ValuesAndIndices median(std::int64_t axis) const;
  ValuesAndIndices median(std::int64_t axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices median(std::int64_t axis, T keepdim) const;
  ValuesAndIndices kthvalue(std::int64_t k, std::int64_t axis = -1) const;
  ValuesAndIndices kthvalue(std::int64_t k, std::int64_t axis, const ReduceOptions& options) const;
  template <std::same_as<bool> T> ValuesAndIndices kthvalue(std::int64_t k, std::int64_t axis, T keepdim) const;
  Tensor quantile(const TensorOrScalar& q, std::optional<std::int64_t> axis = {}) const;
  Tensor quantile(const TensorOrScalar& q, std::optional<std::int64_t> axis, const QuantileOptions& options) const;
  Tensor isclose(const Tensor& b) const;
  Tensor isclose(const Tensor& b, const CloseOptions& options) const;
  bool allclose(const Tensor& b) const;
  bool allclose(const Tensor& b, const CloseOptions& options) const;
  bool equal(const Tensor& b) const;
  Tensor searchsorted(const TensorOrScalar& values) const;
  Tensor searchsorted(const TensorOrScalar& values, const SearchOptions& options) const;
  Tensor bucketize(const Tensor& boundaries) const;
  Tensor bucketize(const Tensor& boundaries, const SearchOptions& options) const;
  Tensor isin(const Tensor& candidates) const;
  Tensor isin(const Tensor& candidates, const IsinOptions& options) const;
  Tensor bincount() const;
  Tensor bincount(const BincountOptions& options) const;
  Tensor unique() const;
  UniqueResult unique(const UniqueOptions& options) const;
  Tensor tile(const Shape& counts) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor tile(T... sizes) const;
  Tensor repeat_interleave(std::int64_t count, std::optional<std::int64_t> axis = {}) const;
  Tensor repeat_interleave(const Tensor& counts, std::optional<std::int64_t> axis = {}) const;
  Tensor repeat_interleave(const Tensor& counts, std::optional<std::int64_t> axis, const RepeatInterleaveOptions& options) const;
  Tensor diag(std::int64_t offset = 0) const;
  Tensor diag_embed(std::int64_t offset = 0, std::int64_t a = -2, std::int64_t b = -1) const;
  Tensor pixel_shuffle(std::int64_t factor) const;
  Tensor pixel_unshuffle(std::int64_t factor) const;
  Tensor reshape(const Shape& shape) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor reshape(T... sizes) const;
  Tensor view(const Shape& shape) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor view(T... sizes) const;
  Tensor unflatten(std::int64_t axis, const Shape& sizes) const;
  Tensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  Tensor squeeze() const;
  Tensor squeeze(const Axes& axes) const;
  Tensor unsqueeze(std::int64_t axis) const;
  Tensor transpose(std::int64_t a, std::int64_t b) const;
  Tensor permute(const Axes& order) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor permute(T... sizes) const;
  Tensor movedim(const Axes& source, const Axes& destination) const;
  Tensor expand(const Shape& shape) const;
  template <std::integral... T> requires(sizeof...(T) > 0) Tensor expand(T... sizes) const;
  Tensor broadcast_to(const Shape& shape) const;
  std::vector<Tensor> split(std::int64_t size, std::int64_t axis = 0) const;
  std::vector<Tensor> split(const Shape& sizes, std::int64_t axis = 0) const;
  std::vector<Tensor> chunk(std::int64_t count, std::int64_t axis = 0) const;
  std::vector<Tensor> tensor_split(std::int64_t count, std::int64_t axis = 0) const;
  std::vector<Tensor> tensor_split(std::initializer_list<std::int64_t> positions, std::int64_t axis = 0) const;
  std::vector<Tensor> tensor_split(const Shape& positions, std::int64_t axis = 0) const;
  std::vector<Tensor> unbind(std::int64_t axis = 0) const;
  Tensor unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const;
  Tensor as_strided(const Shape& shape, const Strides& strides, std::optional<std::int64_t> offset = {}) const;
  const Tensor& copy_(const Tensor& source) const&;
  const Tensor& copy_(const Tensor& source) && { return copy_(source); }
  const Tensor& copy_(const Tensor& source) const&& = delete;
  const Tensor& fill_(const TensorOrScalar& value) const&;
  const Tensor& fill_(const TensorOrScalar& value) && { return fill_(value); }
  const Tensor& fill_(const TensorOrScalar& value) const&& = delete;
  const Tensor& zero_() const&;
  const Tensor& zero_() && { return zero_(); }
  const Tensor& zero_() const&& = delete;
  const Tensor& add_(const TensorOrScalar& other) const&;
  const Tensor& add_(const TensorOrScalar& other) && { return add_(other); }
  const Tensor& add_(const TensorOrScalar& other) const&& = delete;
  const Tensor& add_(const TensorOrScalar& other, const AddOptions& options) const&;
  const Tensor& add_(const TensorOrScalar& other, const AddOptions& options) && { return add_(other, options); }
  const Tensor& add_(const TensorOrScalar& other, const AddOptions& options) const&& = delete;
  template <detail::Number T> const Tensor& add_(const TensorOrScalar& other, T alpha) const&;
  template <detail::Number T> const Tensor& add_(const TensorOrScalar& other, T alpha) && { return add_(other, alpha); }
  template <detail::Number T> const Tensor& add_(const TensorOrScalar& other, T alpha) const&& = delete;
  const Tensor& sub_(const TensorOrScalar& other) const&;
  const Tensor& sub_(const TensorOrScalar& other) && { return sub_(other); }
  const Tensor& sub_(const TensorOrScalar& other) const&& = delete;
  const Tensor& sub_(const TensorOrScalar& other, const AddOptions& options) const&;
  const Tensor& sub_(const TensorOrScalar& other, const AddOptions& options) && { return sub_(other, options); }
  const Tensor& sub_(const TensorOrScalar& other, const AddOptions& options) const&& = delete;
  template <detail::Number T> const Tensor& sub_(const TensorOrScalar& other, T alpha) const&;
  template <detail::Number T> const Tensor& sub_(const TensorOrScalar& other, T alpha) && { return sub_(other, alpha); }
  template <detail::Number T> const Tensor& sub_(const TensorOrScalar& other, T alpha) const&& = delete;
  const Tensor& mul_(const TensorOrScalar& other) const&;
  const Tensor& mul_(const TensorOrScalar& other) && { return mul_(other); }
  const Tensor& mul_(const TensorOrScalar& other) const&& = delete;
  const Tensor& div_(const TensorOrScalar& other) const&;
  const Tensor& div_(const TensorOrScalar& other) && { return div_(other); }
  const Tensor& div_(const TensorOrScalar& other) const&& = delete;
  const Tensor& pow_(const TensorOrScalar& exponent) const&;
  const Tensor& pow_(const TensorOrScalar& exponent) && { return pow_(exponent); }
  const Tensor& pow_(const TensorOrScalar& exponent) const&& = delete;
  const Tensor& floor_divide_(const TensorOrScalar& other) const&;
  const Tensor& floor_divide_(const TensorOrScalar& other) && { return floor_divide_(other); }
  const Tensor& floor_divide_(const TensorOrScalar& other) const&& = delete;
  const Tensor& remainder_(const TensorOrScalar& other) const&;
  const Tensor& remainder_(const TensorOrScalar& other) && { return remainder_(other); }
  const Tensor& remainder_(const TensorOrScalar& other) const&& = delete;
  const Tensor& neg_() const&;
  const Tensor& neg_() && { return neg_(); }
  const Tensor& neg_() const&& = delete;
  const Tensor& relu_() const&;
  const Tensor& relu_() && { return relu_(); }
  const Tensor& relu_() const&& = delete;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min) const&;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min) && { return clamp_(min); }
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min) const&& = delete;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&;
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) && { return clamp_(min, max); }
  const Tensor& clamp_(const std::optional<TensorOrScalar>& min, const std::optional<TensorOrScalar>& max) const&& = delete;
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) const&;
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) && { return masked_fill_(mask, value); }
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) const&& = delete;
  const Tensor& scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const&;
  const Tensor& scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) && { return scatter_(axis, index, source); }
  const Tensor& scatter_(std::int64_t axis, const Tensor& index, const TensorOrScalar& source) const&& = delete;
  const Tensor& scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&;
  const Tensor& scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) && { return scatter_add_(axis, index, source); }
  const Tensor& scatter_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&& = delete;
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&;
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) && { return index_add_(axis, index, source); }
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source) const&& = delete;
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) const&;
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) && { return index_add_(axis, index, source, options); }
  const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, const AddOptions& options) const&& = delete;
  template <detail::Number T> const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) const&;
  template <detail::Number T> const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) && { return index_add_(axis, index, source, alpha); }
  template <detail::Number T> const Tensor& index_add_(std::int64_t axis, const Tensor& index, const Tensor& source, T alpha) const&& = delete;
  const Tensor& index_copy_(std::int64_t axis, const Tensor& index, const Tensor& source) const&;
  const Tensor& index_copy_(std::int64_t axis, const Tensor& index, const Tensor& source) && { return index_copy_(axis, index, source); }
  const Tensor& index_copy_(std::int64_t axis, const Tensor& index, const Tensor& source) const&& = delete;
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values) const&;
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values) && { return index_put_(indices, values); }
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values) const&& = delete;
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) const&;
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) && { return index_put_(indices, values, options); }
  const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, const IndexPutOptions& options) const&& = delete;
  template <std::same_as<bool> T> const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) const&;
  template <std::same_as<bool> T> const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) && { return index_put_(indices, values, accumulate); }
  template <std::same_as<bool> T> const Tensor& index_put_(const std::vector<Index>& indices, const TensorOrScalar& values, T accumulate) const&& = delete;
  const Tensor& uniform_(double low = 0, double high = 1) const&;
  const Tensor& uniform_(double low = 0, double high = 1) && { return uniform_(low, high); }
  const Tensor& uniform_(double low = 0, double high = 1) const&& = delete;
  const Tensor& normal_(double mean = 0, double std = 1) const&;
  const Tensor& normal_(double mean = 0, double std = 1) && { return normal_(mean, std); }
  const Tensor& normal_(double mean = 0, double std = 1) const&& = delete;
  const Tensor& bernoulli_(double p = 0.5) const&;
  const Tensor& bernoulli_(double p = 0.5) && { return bernoulli_(p); }
  const Tensor& bernoulli_(double p = 0.5) const&& = delete;
  const Tensor& exponential_(double rate = 1) const&;
  const Tensor& exponential_(double rate = 1) && { return exponential_(rate); }
  const Tensor& exponential_(double rate = 1) const&& = delete;
};

}  // namespace detail

}  // namespace tenon
