// Describes a convolution with one tap as a matmul of the same operands.

#include "kernels/cpu/convolution/pointwise.hpp"

#include "kernels/cpu/convolution/epilogue.hpp"
#include "kernels/ir/windows.hpp"

#include <algorithm>
#include <array>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

struct WithFactorsSwapped final : Kernel {
  WithFactorsSwapped(Prepared matmul, std::size_t argument_count) : product(std::move(matmul)), count(argument_count) {}

  void run(const Word* arguments, void* workspace) const override {
    std::array<Word, max_operands + 1> swapped;
    std::copy_n(arguments, count, swapped.begin());
    std::swap(swapped[0], swapped[1]);
    cpu::run(product, swapped.data(), workspace);
  }

  Prepared product;
  std::size_t count;
};

Operand with_last_axes_swapped(Operand x) {
  std::swap(x.shape[1], x.shape[2]);
  std::swap(x.strides[1], x.strides[2]);
  return x;
}

/// Makes one matrix of a stack whose rows all step evenly. False, with no change, if they do not.
bool join_samples(Op& map) {
  for (std::size_t i = 0; i < argument_count(map); ++i) {
    const Strides& steps = operand_at(map, i).strides;
    if (map.shape[0] > 1 && map.shape[1] > 1 && steps[0] != steps[1] * map.shape[1]) return false;
  }
  const std::size_t row_axis = map.shape[1] > 1 ? 1 : 0;
  map.shape = {1, map.shape[0] * map.shape[1], map.shape[2]};
  for (std::vector<Operand>* side : {&map.inputs, &map.outputs}) {
    for (Operand& operand : *side) {
      operand.shape = map.shape;
      operand.strides = {0, operand.strides[row_axis], operand.strides[2]};
    }
  }
  return true;
}

}  // namespace

Prepared prepare_pointwise_convolution(const Op& given) {
  const Op op = given.program ? product_part(given) : given;
  const Window& window = op.window;
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 1 && axis.stride == 1 && axis.padding == 0; };
  if (!is_plain(window.down) || !is_plain(window.along) || window.groups != 1) return {};
  const ConvolutionRoles roles(op.kind);
  const Shape& shape = operand_at(op, roles.image).shape;
  const int64_t channels = shape[1];
  const int64_t filters = operand_at(op, roles.result).shape[1];
  const int64_t plane = shape[2] * shape[3];
  const bool has_channels_last = window.channels_last || plane == 1;
  std::optional<Op> map = given.program ? over_matrices(epilogue_part(given), has_channels_last) : std::nullopt;
  if (given.program && !map) return {};
  const int64_t samples = has_channels_last && (!map || join_samples(*map)) ? 1 : shape[0];
  const int64_t pixels = shape[0] * plane / samples;
  const bool is_for_weights = op.kind == OpKind::ConvolutionWeightGradient;
  const bool fills_vectors = pixels >= 48 && ceil_div(pixels, 16) * 16 * 5 <= 6 * pixels;
  if (samples > 1 && (is_for_weights || !fills_vectors)) return {};

  // As [samples, channels, pixels].
  const DType dtype = op.outputs[0].dtype;
  const auto matrices = [&](int64_t rows) {
    return Operand{Source::Memory,
                   dtype,
                   {samples, rows, pixels},
                   has_channels_last ? Strides{rows * pixels, 1, rows} : Strides{rows * pixels, pixels, 1}};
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
  bool swaps_factors = op.kind != OpKind::ConvolutionImageGradient;
  if (map) {
    // An epilogue takes rows that lie along memory.
    if (has_channels_last) {
      product.inputs = {with_last_axes_swapped(product.inputs[1]), with_last_axes_swapped(product.inputs[0])};
      swaps_factors = !swaps_factors;
    }
    product.kind = OpKind::FusedMatmul;
    product.program = given.program;
    product.inputs.insert(product.inputs.end(), map->inputs.begin() + 1, map->inputs.end());
    product.outputs = map->outputs;
  }
  product.shape = product.outputs[0].shape;
  Prepared prepared = map ? prepare_fused_matmul(product) : prepare_matmul(product);
  if (!prepared.kernel || !swaps_factors) return prepared;
  const std::size_t workspace_bytes = prepared.workspace_bytes;
  return {std::make_shared<WithFactorsSwapped>(std::move(prepared), argument_count(given)), workspace_bytes};
}

}  // namespace tenon::detail::cpu
