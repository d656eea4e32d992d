// Copies lines with `memmove`, which unlike a vector loop need not read what it overwrites.

#include "kernels/cpu/map/copy_kernel.hpp"

#include "kernels/cpu/map/transpose_kernel.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/program_builder.hpp"

#include <cstring>

namespace tenon::detail::cpu {
namespace {

using std::int64_t;

class CopyKernel final : public Kernel {
 public:
  CopyKernel(Loops lines, int64_t length, int64_t element_bytes)
      : lines_(std::move(lines)),
        element_bytes_(element_bytes),
        line_bytes_(length * element_bytes),
        piece_bytes_(even_piece(line_bytes_, 64 << 10, 64)),
        pieces_(ceil_div(line_bytes_, piece_bytes_)) {
    operations = lines_.count() * line_bytes_;
  }

  void run(const Word* arguments, void* /*workspace*/) const override {
    parallel_for(lines_.count() * pieces_, piece_bytes_, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t done = item % pieces_ * piece_bytes_;
        const auto start = [&](int operand) {
          const int64_t line = offset_at(item / pieces_, lines_.sizes, lines_.strides[operand], lines_.sizes.size());
          return arguments[operand].pointer() + line * element_bytes_ + done;
        };
        std::memmove(start(1), start(0), std::min(piece_bytes_, line_bytes_ - done));
      }
    });
  }

 private:
  Loops lines_;
  int64_t element_bytes_;
  int64_t line_bytes_;
  int64_t piece_bytes_;
  int64_t pieces_;  ///< Of a line.
};

}  // namespace

Prepared prepare_copy(const Op& op, const LoopNest& nest) {
  constexpr int64_t least_line_bytes = 512;
  if (op.program->code.size() != 1 || op.inputs.size() != 1 || op.outputs.size() != 1) return {};
  const Operand& from = op.inputs[0];
  const Instruction& read = op.program->code[0];
  const auto size = static_cast<int64_t>(element_size(from.dtype));
  const bool keeps_bytes = read.opcode == Opcode::Input && read.type == backend::register_type(from.dtype) &&
                           from.source == Source::Memory && from.dtype == op.outputs[0].dtype;
  const bool has_lines = nest.columns.strides[0][0] == 1 && nest.columns.strides[1][0] == 1 &&
                         nest.columns.count() * size >= least_line_bytes;
  if (!keeps_bytes) return {};
  if (!has_lines) return prepare_transpose(nest, size);
  return {std::make_shared<CopyKernel>(nest.rows, nest.columns.count(), size)};
}

}  // namespace tenon::detail::cpu
