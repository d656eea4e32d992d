// The steps of a recurrent layer, each as a product and a map.

#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/map/program_kernel.hpp"
#include "kernels/ir/program_builder.hpp"

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

constexpr std::size_t line_bytes = 64;

Operand one_step(Operand operand) {
  operand.shape.erase_at(0);
  operand.strides.erase_at(0);
  return operand;
}

Operand dense(DType dtype, const Shape& shape) { return {Source::Memory, dtype, shape, contiguous_strides(shape)}; }

std::shared_ptr<const backend::Program> identity(DType dtype) {
  ProgramBuilder builder;
  return builder.finish(std::array{builder.input(0, backend::register_type(dtype))});
}

int64_t gate_count(const Op& op) { return op.inputs[1].shape[1] / op.shape[2]; }
int64_t step_cost(const Op& op) { return gemm_cost(op.shape[1], op.inputs[1].shape[1], op.inputs[1].shape[0]); }

/// The steps of a small batch are too short to be shared out kernel by kernel. A thread then takes some hidden units
/// through both, from a copy of their weights that stays in its cache. The shape alone decides, and so the rounding.
int64_t units_in_a_band(const Op& op) {
  constexpr int64_t granule = 32;
  constexpr int64_t most_bands = 32;
  const bool repays_copy = op.shape[0] >= 16 && op.shape[1] <= 64 && step_cost(op) >= 1 << 17;
  const auto units = static_cast<int64_t>(round_up(ceil_div(op.shape[2], most_bands), granule));
  return repays_copy ? std::min(units, op.shape[2]) : op.shape[2];
}

/// The product for a range of hidden units, of each gate. Its workspace holds any copy of the weights, and scratch.
struct Band {
  Band(const Op& op, int64_t units) {
    const int64_t gates = gate_count(op);
    Operand state = one_step(op.inputs[0]);
    Operand weight = op.inputs[1];
    const DType dtype = weight.dtype;
    Operand sums = dense(backend::register_type(dtype), {op.shape[1], weight.shape[1]});
    if (units < op.shape[2]) {
      const int64_t depth = weight.shape[0];
      const Shape shape{gates, depth, units};
      const Strides strides{op.shape[2] * weight.strides[1], weight.strides[0], weight.strides[1]};
      weight = dense(dtype, shape);
      if (op.shape[1] <= 4 && is_quicker_by_dots(op.shape[1], depth)) weight.strides = {depth * units, 1, depth};
      packing = prepare_program(
          {{}, OpKind::Map, op.name, shape, identity(dtype), {{Source::Memory, dtype, shape, strides}}, {weight}});
      scratch_at = round_up(element_count(shape) * element_size(dtype), line_bytes);
      state.shape.insert_at(0, gates);
      state.strides.insert_at(0, 0);
      sums.shape = {gates, op.shape[1], units};
      sums.strides.insert_at(0, op.shape[2]);
    }

    // It keeps all its digits for the map.
    Op matmul{{}, OpKind::Matmul, op.name, sums.shape, nullptr, {state, weight}, {sums}};
    if (sums.dtype != dtype) {
      matmul.kind = OpKind::FusedMatmul;
      matmul.program = identity(dtype);
    }
    product = sums.dtype == dtype ? prepare_matmul(matmul) : prepare_fused_matmul(matmul);
  }

  std::size_t workspace_bytes() const {
    return scratch_at + round_up(std::max(packing.workspace_bytes, product.workspace_bytes), line_bytes);
  }

  std::size_t scratch_at = 0;
  Prepared packing;
  Prepared product;
};

/// The map after each step's product, whose sums are at the start of the workspace.
class Cell {
 public:
  using Arguments = std::array<Word, max_operands>;

  explicit Cell(const Op& op)
      : map_(prepare_block_map(cell_part(op))),
        gates_(gate_count(op)),
        hidden_(op.shape[2]),
        argument_count_(argument_count(op)),
        sum_bytes_(element_size(backend::register_type(op.inputs[1].dtype))),
        product_bytes_(round_up(op.shape[1] * gates_ * hidden_ * sum_bytes_, line_bytes)) {}

  std::size_t sum_bytes() const { return sum_bytes_; }
  std::size_t product_bytes() const { return product_bytes_; }

  Arguments bound(const Word* arguments, std::byte* sums) const {
    Arguments words;
    for (int64_t gate = 0; gate < gates_; ++gate) words[gate] = Word::of(sums + gate * hidden_ * sum_bytes_);
    std::copy(arguments + 2, arguments + argument_count_, words.begin() + gates_);
    return words;
  }

  void run(const Arguments& words, int64_t step, const Rectangle& block) const {
    const int64_t width = gates_ * hidden_;
    map_->run(words.data(), step, block, words[0].pointer() + (block.row * width + block.column) * sum_bytes_, width);
  }

 private:
  std::unique_ptr<BlockMap> map_;
  int64_t gates_;
  int64_t hidden_;
  std::size_t argument_count_;
  std::size_t sum_bytes_;
  std::size_t product_bytes_;
};

/// Whether each core can keep all the weights in its cache, and read them there for enough samples.
bool suits_sharing_samples(const Op& op) {
  const Operand& weight = op.inputs[1];
  const auto bytes = static_cast<int64_t>(element_count(weight.shape) * element_size(weight.dtype));
  return !is_half(weight.dtype) && op.shape[0] > 1 && op.shape[1] >= 4 &&
         bytes <= std::clamp<int64_t>(op.shape[1], 8, 32) << 15 && std::ranges::count(weight.strides, 1) > 0 &&
         !is_for_blas(op.shape[1], weight.shape[1], weight.shape[0]);
}

/// A thread takes some samples through all steps, and so never waits for another. The workspace ends with the weights
/// as panels.
template <class T>
class RecurrenceBySamples final : public Kernel {
 public:
  explicit RecurrenceBySamples(const Op& op) : op_(op), cell_(op) {}

  std::size_t workspace_bytes() const {
    return cell_.product_bytes() + round_up(columns(), loops_.panel_columns) * depth() * sizeof(T);
  }

  void run(const Word* arguments, void* workspace) const override {
    auto* const sums = static_cast<std::byte*>(workspace);
    T* const panels = reinterpret_cast<T*>(sums + cell_.product_bytes());
    const Strides& weight_steps = op_.inputs[1].strides;
    loops_.pack_panels(panels, arguments[1].pointer<T>(), weight_steps[0], weight_steps[1], depth(), columns());
    const Cell::Arguments words = cell_.bound(arguments, sums);
    const Strides& steps = op_.inputs[0].strides;
    const int64_t samples = op_.shape[1];
    const int64_t threads = std::min(threads_for(op_.shape[0] * step_cost(op_)), samples / 2);
    share_among(threads, threads, [&](int64_t begin, int64_t end) {
      const Extent own{samples * begin / threads, samples * end / threads};
      for (int64_t step = 0; step < op_.shape[0]; ++step) {
        loops_.multiply({.rows = own.size(),
                         .columns = columns(),
                         .depth = depth(),
                         .a = arguments[0].pointer<T>() + step * steps[0] + own.begin * steps[1],
                         .a_strip_step = strip_rows * steps[1],
                         .a_row_step = steps[1],
                         .a_depth_step = steps[2],
                         .b = panels,
                         .b_panel_step = loops_.panel_columns * depth(),
                         .b_depth_step = loops_.panel_columns,
                         .out = static_cast<T*>(workspace) + own.begin * columns(),
                         .out_row_step = columns()});
        cell_.run(words, step, {own.begin, 0, own.size(), op_.shape[2]});
      }
    });
  }

 private:
  int64_t depth() const { return op_.inputs[1].shape[0]; }
  int64_t columns() const { return op_.inputs[1].shape[1]; }

  const GemmLoops<T>& loops_ = loops_in<T>(gemm_loops());
  Op op_;
  Cell cell_;
};

template <class T>
Prepared prepare_by_samples(const Op& op) {
  const auto kernel = std::make_shared<RecurrenceBySamples<T>>(op);
  return {kernel, kernel->workspace_bytes()};
}

/// Its workspace holds one step's product, and then the memory of each band.
class RecurrenceKernel final : public Kernel {
 public:
  explicit RecurrenceKernel(const Op& op)
      : op_(op),
        units_(units_in_a_band(op)),
        bands_(ceil_div(op.shape[2], units_)),
        full_(op, units_),
        last_(op.shape[2] % units_ == 0 ? full_ : Band(op, op.shape[2] % units_)),
        cell_(op),
        band_bytes_(std::max(full_.workspace_bytes(), last_.workspace_bytes())) {}

  std::string refusal() const { return (full_.product.kernel ? last_ : full_).product.refusal; }
  std::size_t workspace_bytes() const { return cell_.product_bytes() + bands_ * band_bytes_; }

  void run(const Word* arguments, void* workspace) const override {
    auto* const sums = static_cast<std::byte*>(workspace);
    const auto [steps, samples, hidden] = std::array{op_.shape[0], op_.shape[1], op_.shape[2]};
    const Cell::Arguments words = cell_.bound(arguments, sums);
    const int64_t threads = std::min(threads_for(step_cost(op_)), bands_);
    for (int64_t step = 0; step < steps; ++step) {
      if (bands_ == 1) {
        multiply(arguments, step, 0, sums);
        parallel_for(samples, 32 * hidden,
                     [&](int64_t begin, int64_t end) { cell_.run(words, step, {begin, 0, end - begin, hidden}); });
        continue;
      }
      share_among(threads, threads, [&](int64_t begin, int64_t end) {
        const Extent own{bands_ * begin / threads, bands_ * end / threads};
        // To and fro, as in `share_gemms`.
        for (int64_t i = 0; i < own.size(); ++i)
          multiply(arguments, step, step % 2 == 0 ? own.begin + i : own.end - 1 - i, sums);
        cell_.run(words, step,
                  {0, own.begin * units_, samples, std::min(own.end * units_, hidden) - own.begin * units_});
      });
    }
  }

 private:
  void multiply(const Word* arguments, int64_t step, int64_t number, std::byte* sums) const {
    const Band& band = number + 1 < bands_ ? full_ : last_;
    const int64_t first_unit = number * units_;
    std::byte* const memory = sums + cell_.product_bytes() + number * band_bytes_;
    const Word weight = bands_ > 1 ? Word::of(memory) : arguments[1];
    if (bands_ > 1 && step == 0) {
      const Word given = advanced(arguments[1], op_.inputs[1], first_unit * op_.inputs[1].strides[1]);
      cpu::run(band.packing, std::array{given, weight}.data(), memory + band.scratch_at);
    }
    const Word state = advanced(arguments[0], op_.inputs[0], step * op_.inputs[0].strides[0]);
    cpu::run(band.product, std::array{state, weight, Word::of(sums + first_unit * cell_.sum_bytes())}.data(),
             memory + band.scratch_at);
  }

  Op op_;
  int64_t units_;  ///< In each band but the last.
  int64_t bands_;
  Band full_;
  Band last_;
  Cell cell_;
  std::size_t band_bytes_;
};

}  // namespace

Prepared prepare_recurrence(const Op& op) {
  if (std::string reason = refusal_of_program(cell_part(op)); !reason.empty()) return {.refusal = std::move(reason)};
  if (suits_sharing_samples(op))
    return op.inputs[1].dtype == float32 ? prepare_by_samples<float>(op) : prepare_by_samples<double>(op);
  const auto kernel = std::make_shared<RecurrenceKernel>(op);
  if (std::string reason = kernel->refusal(); !reason.empty()) return {.refusal = std::move(reason)};
  return {kernel, kernel->workspace_bytes()};
}

}  // namespace tenon::detail::cpu
