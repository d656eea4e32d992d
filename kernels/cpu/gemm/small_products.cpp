// Shares a stack of tiny products among threads, a run of its innermost axis at a time.

#include "kernels/cpu/gemm/small_products.hpp"

#include "kernels/cpu/simd/instruction_set.hpp"
#include "kernels/cpu/thread_pool.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// For the output, which so decides the order, and then the inputs.
Loops stack_loops(const Op& op) {
  std::vector<Strides> strides{op.outputs[0].strides};
  for (const Operand& input : op.inputs) strides.push_back(input.strides);
  return make_loops(op.shape, axis_bit(op.shape.size() - 2) - 1, strides);
}

template <class T>
class SmallProductsKernel final : public Kernel {
 public:
  explicit SmallProductsKernel(Op op) : op_(std::move(op)), stack_(stack_loops(op_)) {}

  void run(const Word* arguments, void* /*workspace*/) const override {
    constexpr int64_t longest_run = 256;
    const int64_t length = stack_.sizes.back();
    const int64_t runs = ceil_div(length, longest_run);
    const std::size_t last = op_.shape.size() - 1;
    const std::size_t output = op_.inputs.size();
    const auto [rows, columns, depth] = std::array{op_.shape[last - 1], op_.shape[last], op_.inputs[0].shape[last]};
    parallel_for(stack_.count() / length * runs, longest_run * rows * (columns + depth),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t item = begin; item < end; ++item) {
                     const int64_t start = item % runs * longest_run;
                     const auto first = [&](std::size_t i) {
                       return arguments[i].pointer<T>() + offset_at(item / runs * length + start, stack_.sizes,
                                                                    stack_.strides[i == output ? 0 : i + 1],
                                                                    stack_.sizes.size());
                     };
                     const auto factor = [&](std::size_t i) {
                       const Operand& x = op_.inputs[i];
                       const auto step = [&](std::size_t axis) {
                         return static_cast<int>(x.shape[axis] > 1 ? x.strides[axis] : 0);
                       };
                       return SmallFactor<T>{first(i), stack_.strides[i + 1].back(), step(last - 1), step(last)};
                     };
                     loops_.multiply({static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(depth),
                                      factor(0), factor(1), output == 3 ? factor(2) : SmallFactor<T>{}, first(output)},
                                     std::min(longest_run, length - start));
                   }
                 });
  }

 private:
  const SmallMatrixLoops<T>& loops_ = loops_in<T>(small_matrix_loops());
  Op op_;
  Loops stack_;
};

}  // namespace

bool has_small_products(const Op& op) {
  const Operand& out = op.outputs[0];
  const std::size_t last = op.shape.size() - 1;
  const auto is_small = [&](const Operand& x) {
    const Shape shape{x.shape[last - 1], x.shape[last]};
    const Extent span = reach(shape, {x.strides[last - 1], x.strides[last]});
    return std::ranges::max(shape) <= largest_small_side && span.begin == 0 && span.size() <= 2 * element_count(shape);
  };
  if (last < 2 || (out.dtype != float32 && out.dtype != float64) || !std::ranges::all_of(op.inputs, is_small))
    return false;
  constexpr int64_t worth_a_vector = 4;
  return is_contiguous(out.shape, out.strides) && stack_loops(op).sizes.back() >= worth_a_vector;
}

Prepared prepare_small_products(const Op& op) {
  if (op.outputs[0].dtype == float64) return {std::make_shared<SmallProductsKernel<double>>(op)};
  return {std::make_shared<SmallProductsKernel<float>>(op)};
}

}  // namespace tenon::detail::cpu
