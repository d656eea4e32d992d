// Shares a stack of products among threads, and applies a fused map to each block as it is finished.

#include "core/fail.hpp"
#include "kernels/cpu/gemm/blas_gemm.hpp"
#include "kernels/cpu/gemm/half_gemm.hpp"
#include "kernels/cpu/gemm/matrix_stack.hpp"
#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/gemm/small_products.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/map/program_kernel.hpp"
#include "kernels/ir/program_builder.hpp"

#include <algorithm>
#include <atomic>
#include <climits>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

/// Without its address. An axis of one element may have come with any stride.
template <class T>
Matrix<T> steps_of(const Operand& operand) {
  const MatrixLayout layout = matrix_layout(operand.shape, operand.strides).value_or(MatrixLayout{});
  return layout.transposed ? Matrix<T>{nullptr, 1, layout.leading} : Matrix<T>{nullptr, layout.leading, 1};
}

template <class T>
Gemm<T> gemm_of(const Op& op) {
  const std::size_t last = op.shape.size() - 1;
  Gemm<T> product{op.shape[last - 1],        op.shape[last],
                  op.inputs[0].shape[last],  steps_of<T>(op.inputs[0]),
                  steps_of<T>(op.inputs[1]), steps_of<T>(op.outputs[0])};
  if (op.inputs.size() == 3) product.addend = {nullptr, op.inputs[2].strides[last - 1], op.inputs[2].strides[last]};
  return product;
}

bool takes_blas(const Op& op) {
  return !is_half(op.inputs[0].dtype) &&
         is_for_blas(op.shape[op.shape.size() - 2], op.shape.back(), op.inputs[0].shape.back());
}

template <class T>
auto runner_for(const Op& op, const Gemm<T>& product) {
  if constexpr (std::is_floating_point_v<T>) {
    const OwnLoops loops;
    return GemmRunner<T>(takes_blas(op) ? nullptr : &loops, product);
  } else {
    return HalfGemmRunner(op.inputs[0].dtype, product);
  }
}

/// The map of a `FusedMatmul`, on one matrix of the stack.
class Epilogue final : public BlockSink {
 public:
  Epilogue(const BlockMap& map, const Word* arguments, int64_t matrix)
      : map_(map), arguments_(arguments), matrix_(matrix) {}

  void take(const Rectangle& block, const void* values, int64_t row_step) const override {
    map_.run(arguments_, matrix_, block, values, row_step);
  }
  void list_memory(const Rectangle& block, FetchList& list) const override {
    map_.list_memory(arguments_, matrix_, block, list);
  }

 private:
  const BlockMap& map_;
  const Word* arguments_;
  int64_t matrix_;
};

template <class T>
class MatmulKernel final : public Kernel {
 public:
  /// With an `epilogue`, the output of `op` stands for the workspace.
  MatmulKernel(const Op& op, std::unique_ptr<BlockMap> epilogue, std::size_t addend_argument)
      : stack_(op),
        output_argument_(op.inputs.size()),
        addend_argument_(addend_argument),
        epilogue_(std::move(epilogue)),
        given_(gemm_of<T>(op)),
        shape_(epilogue_ ? given_ : given_.oriented()),
        runner_(runner_for(op, shape_)),
        area_(shape_.rows * shape_.columns),
        matrices_(element_count(op.shape) / area_) {
    if (runner_.uses_blas()) return;
    operations = matrices_ * gemm_cost(shape_.rows, shape_.columns, shape_.depth);
    if (epilogue_) operations += matrices_ * area_ * epilogue_->operations_each;
    if (matrices_ > 1) return;
    const int64_t weight_bytes = shape_.columns * shape_.depth * int64_t{sizeof(T)};
    goes_to_and_fro_ = shape_.rows <= 16 && weight_bytes >= 512 << 10 && weight_bytes <= 32 << 20;
    // A small result of long sums, such as a weight's gradient, has too little area to share out.
    const bool has_long_lines = shape_.rows <= 16 && shape_.b.row_step == 1 && shape_.columns >= 256;
    if (std::is_floating_point_v<T> && area_ <= 1 << 14 && !has_long_lines) {
      layers_ = std::clamp<int64_t>(shape_.depth / (goes_to_and_fro_ ? 128 : 512), 1, 16);
    }
    goes_to_and_fro_ &= layers_ > 1 || has_long_lines;
  }

  std::size_t workspace_bytes() const {
    if (layers_ > 1) return layers_ * area_ * sizeof(T);
    return epilogue_ && runner_.has_partial_sums(shape_.depth) ? matrices_ * area_ * sizeof(T) : 0;
  }

  void run(const Word* arguments, void* workspace) const override {
    Gemm<T> each = shape_;
    each.depth /= layers_;
    share_gemms(
        runner_, each, matrices_ * layers_, operations,
        [&](int64_t sum, const Rectangle& part) { run_part(arguments, static_cast<T*>(workspace), sum, part); },
        next_order());
    if constexpr (std::is_floating_point_v<T>) {
      if (layers_ > 1) join_layers(arguments, static_cast<T*>(workspace));
    }
  }

 private:
  PartOrder next_order() const {
    if (!goes_to_and_fro_) return PartOrder::Any;
    const PartOrder order =
        last_order_.load(std::memory_order_relaxed) == PartOrder::To ? PartOrder::Fro : PartOrder::To;
    last_order_.store(order, std::memory_order_relaxed);
    return order;
  }

  Gemm<T> bound(const Word* arguments, T* workspace, int64_t matrix) const {
    const auto at = [&](T* first, std::size_t operand) { return first + stack_.start(operand, matrix); };
    const std::size_t output = output_argument_;
    Gemm<T> product = given_;
    product.a.first = at(arguments[0].pointer<T>(), 0);
    product.b.first = at(arguments[1].pointer<T>(), 1);
    if (output == 3) product.addend.first = at(arguments[addend_argument_].pointer<T>(), 2);
    if (T* out = epilogue_ ? workspace : arguments[output].pointer<T>()) product.out.first = at(out, output);
    return epilogue_ ? product : product.oriented();
  }

  /// `sum` numbers the layers if there are several, else the matrices.
  void run_part(const Word* arguments, T* workspace, int64_t sum, const Rectangle& part) const {
    if (layers_ > 1) {
      const Gemm<T> whole = bound(arguments, workspace, 0);
      const int64_t first = whole.depth * sum / layers_;
      return runner_.run({whole.rows,
                          whole.columns,
                          whole.depth * (sum + 1) / layers_ - first,
                          whole.a.from(0, first),
                          whole.b.from(first, 0),
                          {workspace + sum * area_, whole.columns}},
                         part);
    }
    if (!epilogue_) return runner_.run(bound(arguments, workspace, sum), part);
    const Epilogue sink(*epilogue_, arguments + 1, sum);
    runner_.run(bound(arguments, workspace, sum), part, &sink);
  }

  void join_layers(const Word* arguments, T* totals) const {
    parallel_for(area_, 4 * layers_, [&](int64_t begin, int64_t end) {
      for (const T* layer = totals + area_; layer != totals + layers_ * area_; layer += area_) {
        for (int64_t i = begin; i < end; ++i) totals[i] += layer[i];
      }
    });
    const auto [rows, columns, depth, a, b, out, addend] = bound(arguments, totals, 0);
    for (int64_t row = 0; row < rows; ++row) {
      T* const line = totals + row * columns;
      for (int64_t i = 0; i < columns && addend.first != nullptr; ++i) line[i] += *addend.at(row, i);
      if (!epilogue_) std::copy_n(line, columns, out.at(row, 0));
    }
    if (epilogue_) epilogue_->run(arguments + 1, 0, {0, 0, rows, columns}, totals, columns);
  }

  MatrixStack stack_;
  std::size_t output_argument_;
  std::size_t addend_argument_;
  std::unique_ptr<BlockMap> epilogue_;
  Gemm<T> given_;
  Gemm<T> shape_;  ///< As it is run.
  decltype(runner_for(std::declval<Op>(), shape_)) runner_;
  int64_t area_;
  int64_t matrices_;
  int64_t layers_ = 1;  ///< Ranges of the depth that are summed apart. The shape alone decides them.
  bool goes_to_and_fro_ = false;
  mutable std::atomic<PartOrder> last_order_ = PartOrder::Fro;  ///< It changes no result.
};

bool fits_blas(const Op& op) {
  for (std::size_t i = 0; i < argument_count(op); ++i) {
    const Operand& x = operand_at(op, i);
    const int64_t leading = matrix_layout(x.shape, x.strides).value_or(MatrixLayout{}).leading;
    if (std::max({x.shape[x.shape.size() - 2], x.shape.back(), leading}) > INT_MAX) return false;
  }
  return true;
}

/// If the map begins by adding a row to the product, as for a bias, removes that and gives the row's place among its
/// inputs. The micro-kernel adds it for nothing.
std::optional<std::size_t> take_bias(Op& map) {
  const std::vector<Instruction>& code = map.program->code;
  const auto sum =
      std::ranges::find_if(code, [](const Instruction& x) { return std::ranges::count(arguments(x), 0) > 0; });
  if (sum == code.end() || sum->opcode != Opcode::Add || read_counts(*map.program)[0] != 1) return {};
  const Instruction& term = code[sum->args[0] + sum->args[1]];
  if (code[0].opcode != Opcode::Input || operand_of(code[0]) != 0 || term.opcode != Opcode::Input) return {};
  const std::size_t position = operand_of(term);
  const Operand& row = map.inputs[position];
  const DType dtype = map.inputs[0].dtype;
  if (row.source != Source::Memory || row.table || row.dtype != dtype || sum->type != dtype) return {};
  if (row.strides.back() != 1 || row.strides[row.strides.size() - 2] != 0) return {};
  if (std::ranges::count(map.program->outputs, sum - code.begin()) > 0) return {};  // A copy costs as much.
  Program rest = *map.program;
  rest.code[sum - code.begin()] = code[0];
  ProgramBuilder builder;
  map.program = builder.finish(builder.splice(rest));
  return position;
}

Prepared prepare_gemm(const Op& op, std::unique_ptr<BlockMap> epilogue, std::size_t addend_argument = 2) {
  const auto prepare = [&]<class T>(T /*element*/) {
    const auto kernel = std::make_shared<MatmulKernel<T>>(op, std::move(epilogue), addend_argument);
    return Prepared{kernel, kernel->workspace_bytes()};
  };
  const DType dtype = op.outputs[0].dtype;
  if (!is_floating_point(dtype)) return {.refusal = text("there is no {} product", dtype)};
  if (is_half(dtype)) return prepare(HalfGemmRunner::Element{});
  if (takes_blas(op) && !fits_blas(op)) return {.refusal = too_large_for_blas};
  return dtype == float32 ? prepare(float{}) : prepare(double{});
}

}  // namespace

Prepared prepare_matmul(const Op& op) {
  return has_small_products(op) ? prepare_small_products(op) : prepare_gemm(op, nullptr);
}

Prepared prepare_fused_matmul(const Op& op) {
  Op map = epilogue_part(op);
  map.inputs[0].dtype = backend::register_type(map.inputs[0].dtype);
  if (std::string reason = refusal_of_program(map); !reason.empty()) return {.refusal = std::move(reason)};
  const int64_t area = op.shape[op.shape.size() - 2] * op.shape.back();
  if (area < largest_tile / 2 && element_count(op.shape) >= 4 * area)
    return {.refusal = "a map is faster over a whole stack of small products"};
  Op product = product_part(op);
  const bool adds_in_registers = !is_half(op.inputs[0].dtype) && !takes_blas(product);
  const std::optional<std::size_t> bias = adds_in_registers ? take_bias(map) : std::nullopt;
  if (bias) product.inputs.push_back(map.inputs[*bias]);
  return prepare_gemm(product, prepare_block_map(map), bias.value_or(0) + 1);
}

}  // namespace tenon::detail::cpu
