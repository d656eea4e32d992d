#pragma once

// Runs an op's descriptor on the CPU, also kinds that it refuses.

#include <tenon/backend/cpu_device.hpp>
#include <tenon/error.hpp>

#include <memory>
#include <span>
#include <vector>

namespace tenon::test {

/// With a workspace of its own. The CPU has no `RowsAndColumnSums`, so that is done as it is defined: a `Rows` that
/// keeps every term, then a `Reduce` for each sum.
inline void run_on_cpu(backend::Op op, std::vector<backend::Word> arguments) {
  using namespace backend;
  std::vector<std::pair<Op, std::vector<Word>>> launches(1);
  std::vector<std::vector<double>> terms;
  const bool has_sums = op.kind == OpKind::RowsAndColumnSums;
  for (std::size_t i = 0; has_sums && i < op.outputs.size(); ++i) {
    Operand kept{Source::Memory, register_type(op.outputs[i].dtype), op.shape, op.shape};
    std::int64_t count = 1;
    bool is_sum = true;
    for (std::size_t axis = op.shape.size(); axis-- > 0; count *= op.shape[axis]) {
      kept.strides[axis] = count;
      is_sum = is_sum && ((op.reduced_axes >> axis & 1U) != 0 || op.outputs[i].strides[axis] == 0);
    }
    if (!is_sum) continue;
    const auto sum = std::make_shared<Program>();
    sum->code = {{Opcode::Input, kept.dtype}, {Opcode::ReduceSum, kept.dtype}};
    sum->outputs = {1};
    const std::uint64_t rows = ~op.reduced_axes & ((std::uint64_t{1} << op.shape.size()) - 1);
    Word& output = arguments[op.inputs.size() + i];
    const Word address = Word::of(terms.emplace_back(count).data());
    Op over_rows{{}, OpKind::Reduce, op.name, op.shape, sum, {kept}, {op.outputs[i]}};
    over_rows.reduced_axes = rows;
    launches.push_back({over_rows, {address, output}});
    output = address;
    op.outputs[i] = kept;
  }
  if (has_sums) op.kind = OpKind::Rows;
  launches[0] = {std::move(op), std::move(arguments)};

  CpuDevice cpu;
  for (const auto& [launch, words] : launches) {
    const Prepared prepared = cpu.prepare(launch);
    if (!prepared.kernel) throw DeviceError("the CPU refuses: " + prepared.refusal);
    const std::shared_ptr<void> workspace(cpu.allocate(prepared.workspace_bytes + 1), [&](void* p) { cpu.free(p); });
    cpu.launch(*prepared.kernel, words, workspace.get(), nullptr);
  }
}

}  // namespace tenon::test
