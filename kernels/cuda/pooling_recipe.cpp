// The launches of max and sum pooling.

#include "core/fail.hpp"
#include "kernels/cuda/recipe.hpp"
#include "kernels/ir/windows.hpp"

#include <numeric>

namespace tenon::detail::cuda {

std::string sliding_type(const WindowAxis& axis) {
  return text("Sliding<{}, {}, {}, {}>", axis.size, axis.stride, axis.padding, axis.dilation);
}

void add_pooling(Recipe& recipe, const Op& op, Slots slots) {
  const PoolLayout layout(op);
  const Operand& in = op.inputs[0];
  const Operand& out = op.outputs[0];
  const auto widest = static_cast<std::int64_t>(16 / std::min(element_size(in.dtype), element_size(out.dtype)));
  const std::int64_t width = std::gcd(layout.lanes, widest);
  const std::int64_t run =
      layout.lanes == 1 ? std::gcd(out.shape[3], op.kind == OpKind::SumPoolGradient ? widest : 2) : 1;
  const Shape threads{layout.planes, out.shape[2], out.shape[3] / run, layout.lanes / width};

  Call call{.name = "tenon_pool", .header = "pooling.cuh", .blocks = ceil_div(element_count(threads), block_threads)};
  call.body = text("if (thread_number(block) >= {}) return;\n", call.pass(element_count(threads)));
  const auto is_near = [](const WindowAxis& axis) {
    return window_span(axis) + axis.stride + axis.padding <= max_small_count / 4;
  };
  const bool is_small = std::max(element_count(in.shape), element_count(out.shape)) <= max_small_count &&
                        is_near(op.window.down) && is_near(op.window.along);
  const std::string_view index = is_small ? "int" : "i64";
  call.body += text("const {} number = thread_number(block);\n", index);
  call.body += text("const Point<4> point(number, {});\n", call.pass_sizes(threads));
  call.body += text("const Pooling<{}, {}, {}, {}, {}> pooling{{{}, point, number * {}}};\n",
                    sliding_type(op.window.down), sliding_type(op.window.along), width, run, index,
                    call.pass_plan("PoolPlan", PoolPlan{in.shape[2], in.shape[3], layout.lanes}), width * run);

  const auto pointer = [&](std::size_t position) {
    return call.pass_pointer(stored_type(operand_at(op, position).dtype), slots[position]);
  };
  const bool reads_taps = op.inputs.size() == 2;
  call.body += op.kind == OpKind::MaxPool ? "pooling.find_maxima("
                                          : text("pooling.sum<{}>(", op.kind == OpKind::SumPoolGradient);
  call.body += pointer(0) + ", ";
  call.body += pointer(reads_taps ? 2 : 1);
  if (slots.size() == 3) call.body += ", " + pointer(reads_taps ? 1 : 2);
  call.body += ");\n";
  recipe.calls.push_back(std::move(call));
}

}  // namespace tenon::detail::cuda
