// Describes a convolution with one tap as a matmul of the same operands.

#include "kernels/cpu/convolution/pointwise.hpp"

#include "kernels/ir/windows.hpp"

#include <array>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

struct WithFactorsSwapped final : Kernel {
  explicit WithFactorsSwapped(Prepared matmul) : product(std::move(matmul)) {}

  void run(const Word* arguments, void* workspace) const override {
    cpu::run(product, std::array{arguments[1], arguments[0], arguments[2]}.data(), workspace);
  }

  Prepared product;
};

Operand with_last_axes_swapped(Operand x) {
  std::swap(x.shape[1], x.shape[2]);
  std::swap(x.strides[1], x.strides[2]);
  return x;
}

}  // namespace

Prepared prepare_pointwise_convolution(const Op& op) {
  const Window& window = op.window;
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 1 && axis.stride == 1 && axis.padding == 0; };
  if (!is_plain(window.down) || !is_plain(window.along) || window.groups != 1) return {};
  const ConvolutionRoles roles(op.kind);
  const Shape& shape = operand_at(op, roles.image).shape;
  const int64_t channels = shape[1];
  const int64_t filters = operand_at(op, roles.result).shape[1];
  const int64_t plane = shape[2] * shape[3];
  const bool is_one_matrix = window.channels_last || plane == 1;
  const int64_t samples = is_one_matrix ? 1 : shape[0];
  const int64_t pixels = shape[0] * plane / samples;
  const bool is_for_weights = op.kind == OpKind::ConvolutionWeightGradient;
  if (samples > 1 && (is_for_weights || pixels < 48)) return {};

  // As [samples, channels, pixels].
  const DType dtype = op.outputs[0].dtype;
  const auto matrices = [&](int64_t rows) {
    return Operand{Source::Memory,
                   dtype,
                   {samples, rows, pixels},
                   is_one_matrix ? Strides{0, 1, rows} : Strides{rows * pixels, pixels, 1}};
  };
  const Operand weight{Source::Memory, dtype, {samples, filters, channels}, {0, channels, 1}};
  Op product = op;
  product.kind = OpKind::Matmul;
  product.window = {};
  if (op.kind == OpKind::Convolution) {
    product.inputs = {weight, matrices(channels)};
    product.outputs = {matrices(filters)};
  } else if (is_for_weights) {
    product.inputs = {matrices(filters), with_last_axes_swapped(matrices(channels))};
    product.outputs = {weight};
  } else {
    product.inputs = {with_last_axes_swapped(weight), matrices(filters)};
    product.outputs = {matrices(channels)};
  }
  product.shape = product.outputs[0].shape;
  Prepared prepared = prepare_matmul(product);
  if (!prepared.kernel || op.kind == OpKind::ConvolutionImageGradient) return prepared;
  const std::size_t workspace_bytes = prepared.workspace_bytes;
  return {std::make_shared<WithFactorsSwapped>(std::move(prepared)), workspace_bytes};
}

}  // namespace tenon::detail::cpu
