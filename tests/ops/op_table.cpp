// Gathers the op table, and makes each row's inputs.

#include "tests/ops/op_table.hpp"

#include <algorithm>
#include <cmath>

#include <tenon/session.hpp>

namespace tenon::test {
namespace {

Array draw(const Input& input, const Shape& shape, DType dtype, std::mt19937& random) {
  if (input.value) return generate(shape, input.value);
  return mapped(random_array(shape, random, input.low, input.high), [&](double value) {
    if (is_floating_point(dtype)) return round_to(dtype, value);
    if (dtype == bool_) return input.is_divisor || value > (input.low + input.high) / 2 ? 1.0 : 0.0;
    const double whole = std::floor(2 * value);
    return dtype == uint8 || dtype == uint32 ? std::abs(whole) : whole;
  });
}

std::vector<OpRow> make_rows() {
  OpTable table;
  for (const auto& [family, add_rows] : {std::pair{"creation", &add_creation_rows},
                                         {"images", add_image_rows},
                                         {"images", add_volume_rows},
                                         {"indexing", add_indexing_rows},
                                         {"indexing", add_scatter_rows},
                                         {"attention_ops", add_attention_rows},
                                         {"layers", add_layer_rows},
                                         {"losses", add_loss_rows},
                                         {"maps", add_map_rows},
                                         {"maps", add_function_rows},
                                         {"products", add_product_rows},
                                         {"complex", add_complex_rows},
                                         {"products", add_contraction_rows},
                                         {"random", add_random_rows},
                                         {"reductions", add_reduction_rows},
                                         {"reductions", add_scan_rows},
                                         {"views", add_view_rows},
                                         {"views", add_shape_rows}}) {
    table.family = family;
    add_rows(table);
  }
  return table.rows;
}

}  // namespace

Input fixed(const Line& positions) {
  return {.shape = {positions.size()}, .dtype = int64, .value = [=](const Position& at) { return positions[at[0]]; }};
}

void OpTable::add_anchored(const std::string& name, const std::vector<Input>& inputs, const Run& run,
                           const Traits& traits) {
  const auto reference = [=](Arrays arrays) {
    const DeviceSession session(Device::cpu());
    std::vector<Tensor> x;
    for (std::size_t i = 0; i < arrays.size(); ++i)
      x.push_back(to_tensor(arrays[i], inputs[i].dtype.value_or(float64)));
    return to_array(run(x));
  };
  rows.push_back({family, name, inputs, run, reference, traits, true});
}

bool OpRow::takes(DType dtype) const {
  switch (traits.takes) {
    case Takes::Numbers: return dtype != bool_;
    case Takes::Reals: return is_floating_point(dtype);
    case Takes::Bits: return !is_floating_point(dtype);
    case Takes::Integers: return !is_floating_point(dtype) && dtype != bool_;
    default: return true;
  }
}

DType OpRow::result_dtype(DType dtype) const {
  switch (traits.gives) {
    case Gives::Real: return is_floating_point(dtype) ? dtype : float32;
    case Gives::Wide: return is_floating_point(dtype) ? dtype : int64;
    case Gives::Bool: return bool_;
    case Gives::Int64: return int64;
    default: return dtype;
  }
}

Sample::Sample(const OpRow& row, DType dtype, Layout layout, std::optional<int64_t> free_size)
    : row(row), dtype(dtype), layout(layout) {
  std::mt19937 random(7);
  for (const Input& input : row.inputs) {
    Shape shape = free_size ? input.shape : Shape();
    std::ranges::replace(shape, batch, free_size.value_or(batch));
    arrays.push_back(representable(draw(input, shape, input.dtype.value_or(dtype), random), layout));
  }
}

bool Sample::is_differentiable(std::size_t input) const {
  return row.inputs[input].differentiable && is_floating_point(row.inputs[input].dtype.value_or(dtype));
}

std::vector<Tensor> Sample::tensors(bool requires_grad) const {
  std::vector<Tensor> made;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    made.push_back(lay_out(arrays[i], row.inputs[i].dtype.value_or(dtype), layout));
    if (requires_grad && is_differentiable(i)) made[i] = made[i].detach().requires_grad_();
  }
  return made;
}

Tensor Sample::run(Tensors inputs) const {
  if (!row.traits.in_place) return row.run(inputs);
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  const Layout writable = layout == Layout::Broadcast ? Layout::Contiguous : layout;
  operands[0] = lay_out(filled(inputs[0].shape(), 0), inputs[0].dtype(), writable).copy_(inputs[0]);
  return row.run(operands).is_same(operands[0]) ? operands[0] : Tensor();
}

const std::vector<OpRow>& op_rows() {
  static const std::vector<OpRow> rows = make_rows();
  return rows;
}

}  // namespace tenon::test
