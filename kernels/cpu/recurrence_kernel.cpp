// The steps of a recurrent layer, each as a product and a map.

#include "kernels/cpu/gemm/parallel_gemm.hpp"
#include "kernels/cpu/kernels.hpp"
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

/// The kernels for a range of hidden units. Its workspace holds the product, any copy of the weights, and scratch.
struct Band {
  Band(const Op& op, int64_t width) : units(width) {
    const int64_t gates = gate_count(op);
    Operand weight = op.inputs[1];
    const DType dtype = weight.dtype;
    const Operand sums = dense(backend::register_type(dtype), {op.shape[1], gates * units});
    weight_at = scratch_at = round_up(element_count(sums.shape) * element_size(sums.dtype), line_bytes);
    if (units < op.shape[2]) {
      const int64_t depth = weight.shape[0];
      const Shape shape{depth, gates, units};
      const Strides strides{weight.strides[0], op.shape[2] * weight.strides[1], weight.strides[1]};
      Op copy{{}, OpKind::Map, op.name, shape, identity(dtype), {{Source::Memory, dtype, shape, strides}}};
      weight = dense(dtype, {depth, gates * units});
      if (is_quicker_by_dots(op.shape[1], depth)) weight.strides = {1, depth};
      copy.outputs = {
          {Source::Memory, dtype, shape, {weight.strides[0], units * weight.strides[1], weight.strides[1]}}};
      packing = prepare_program(copy);
      scratch_at += round_up(element_count(shape) * element_size(dtype), line_bytes);
    }

    // It keeps all its digits for the map.
    Op matmul{{}, OpKind::Matmul, op.name, sums.shape, nullptr, {one_step(op.inputs[0]), weight}, {sums}};
    if (sums.dtype != dtype) {
      matmul.kind = OpKind::FusedMatmul;
      matmul.program = identity(dtype);
    }
    product = sums.dtype == dtype ? prepare_matmul(matmul) : prepare_fused_matmul(matmul);

    Op cell = cell_part(op);
    cell.shape = {op.shape[1], units};
    for (std::vector<Operand>* side : {&cell.inputs, &cell.outputs}) {
      for (Operand& operand : *side) {
        operand = one_step(operand);
        operand.shape[1] = std::min(operand.shape[1], units);
      }
    }
    for (int64_t gate = 0; gate < gates; ++gate) cell.inputs[gate].strides = sums.strides;
    map = prepare_program(cell);
  }

  std::size_t workspace_bytes() const {
    return scratch_at +
           round_up(std::max({packing.workspace_bytes, product.workspace_bytes, map.workspace_bytes}), line_bytes);
  }

  int64_t units;
  std::size_t weight_at;
  std::size_t scratch_at;
  Prepared packing;
  Prepared product;
  Prepared map;
};

struct RecurrenceKernel final : Kernel {
  explicit RecurrenceKernel(const Op& described)
      : op(described),
        full(op, units_in_a_band(op)),
        last(op.shape[2] % full.units == 0 ? full : Band(op, op.shape[2] % full.units)),
        bands(ceil_div(op.shape[2], full.units)),
        band_bytes(std::max(full.workspace_bytes(), last.workspace_bytes())) {}

  void run(const Word* arguments, void* workspace) const override {
    const int64_t threads = std::min(threads_for(step_cost(op)), bands);
    for (int64_t step = 0; step < op.shape[0]; ++step) {
      share_among(threads, bands, [&](int64_t begin, int64_t end) {
        for (int64_t turn = begin; turn < end; ++turn) {
          // To and fro, as in `share_gemms`.
          const int64_t band = step % 2 == 0 ? turn : mirrored_in_share(turn, threads, bands);
          run_band(arguments, step, band, static_cast<std::byte*>(workspace) + band * band_bytes);
        }
      });
    }
  }

  void run_band(const Word* arguments, int64_t step, int64_t number, std::byte* memory) const {
    const Band& band = number + 1 < bands ? full : last;
    const int64_t first_unit = number * full.units;
    void* const scratch = memory + band.scratch_at;
    const Word weight = bands > 1 ? Word::of(memory + band.weight_at) : arguments[1];
    if (bands > 1 && step == 0) {
      const Word given = advanced(arguments[1], op.inputs[1], first_unit * op.inputs[1].strides[1]);
      cpu::run(band.packing, std::array{given, weight}.data(), scratch);
    }
    const Word state = advanced(arguments[0], op.inputs[0], step * op.inputs[0].strides[0]);
    cpu::run(band.product, std::array{state, weight, Word::of(memory)}.data(), scratch);

    std::array<Word, max_operands> words;
    const int64_t gates = gate_count(op);
    const std::size_t gate_bytes = band.units * element_size(backend::register_type(op.inputs[1].dtype));
    for (int64_t gate = 0; gate < gates; ++gate) words[gate] = Word::of(memory + gate * gate_bytes);
    for (std::size_t i = 2; i < argument_count(op); ++i) {
      const Operand& operand = operand_at(op, i);
      words[gates + i - 2] =
          advanced(arguments[i], operand, step * operand.strides[0] + first_unit * operand.strides[2]);
    }
    cpu::run(band.map, words.data(), scratch);
  }

  Op op;
  Band full;
  Band last;
  int64_t bands;
  std::size_t band_bytes;
};

}  // namespace

Prepared prepare_recurrence(const Op& op) {
  const auto kernel = std::make_shared<RecurrenceKernel>(op);
  for (const Prepared* part : {&kernel->full.product, &kernel->full.map, &kernel->last.product}) {
    if (!part->kernel) return *part;
  }
  return {kernel, kernel->bands * kernel->band_bytes};
}

}  // namespace tenon::detail::cpu
