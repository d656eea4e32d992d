#pragma once

// Runs an op's descriptor on the CPU, also one that it refuses.

#include <tenon/backend/cpu_device.hpp>
#include <tenon/error.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace tenon::test {

/// Whether the CPU has no kernel for it because only a GPU gains from the fusion.
inline bool runs_in_parts(const backend::Op& op) {
  const auto is_table = [](const backend::Operand& x) { return x.table.has_value(); };
  return op.kind == backend::OpKind::RowsAndColumnSums || std::ranges::any_of(op.outputs, is_table) ||
         std::ranges::any_of(op.members, runs_in_parts);
}

/// Does such an op as it is defined, by launches that store all that passes between them.
class PlainLaunches {
 public:
  using Op = backend::Op;
  using Word = backend::Word;

  void add(Op op, std::vector<Word> arguments) {
    if (!op.members.empty()) return add_members(op, arguments);
    const std::size_t position = launches_.size();
    launches_.emplace_back();
    if (op.kind == backend::OpKind::RowsAndColumnSums) add_column_sums(op, arguments);
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      if (op.outputs[i].table) add_scatter(op, arguments, i);
    }
    launches_[position] = {std::move(op), std::move(arguments)};
  }

  void run() const {
    CpuDevice cpu;
    for (const auto& [launch, words] : launches_) {
      const backend::Prepared prepared = cpu.prepare(launch);
      if (!prepared.kernel) throw DeviceError("the CPU refuses: " + prepared.refusal);
      const std::shared_ptr<void> workspace(cpu.allocate(prepared.workspace_bytes + 1), [&](void* p) { cpu.free(p); });
      cpu.launch(*prepared.kernel, words, workspace.get(), nullptr);
    }
  }

 private:
  std::pair<backend::Operand, Word> temporary(DType dtype, const Shape& shape) {
    backend::Operand dense{backend::Source::Memory, dtype, shape, shape};
    std::int64_t count = 1;
    for (std::size_t axis = shape.size(); axis-- > 0; count *= shape[axis]) dense.strides[axis] = count;
    return {dense, Word::of(memory_.emplace_back(count).data())};
  }

  void add_members(Op& group, std::span<const Word> arguments) {
    std::map<int, Word> links;
    for (Op& member : group.members) {
      std::vector<Word> own;
      for (std::vector<backend::Operand>* side : {&member.inputs, &member.outputs}) {
        for (backend::Operand& operand : *side) {
          own.push_back(arguments[own.size()]);
          if (operand.source != backend::Source::Link) continue;
          operand.source = backend::Source::Memory;
          if (!links.contains(operand.link)) links[operand.link] = temporary(operand.dtype, operand.shape).second;
          own.back() = links[operand.link];
        }
      }
      arguments = arguments.subspan(own.size());
      add(member, std::move(own));
    }
  }

  /// A `Rows` that keeps every term, then a `Reduce` for each sum.
  void add_column_sums(Op& op, std::vector<Word>& arguments) {
    using namespace backend;
    op.kind = OpKind::Rows;
    const std::uint64_t rows = ~op.reduced_axes & ((std::uint64_t{1} << op.shape.size()) - 1);
    for (std::size_t i = 0; i < op.outputs.size(); ++i) {
      bool is_sum = true;
      for (std::size_t axis = 0; axis < op.shape.size(); ++axis)
        is_sum &= (rows >> axis & 1U) == 0 || op.outputs[i].strides[axis] == 0;
      if (!is_sum) continue;
      const auto [terms, address] = temporary(register_type(op.outputs[i].dtype), op.shape);
      const auto sum = std::make_shared<Program>();
      sum->code = {{Opcode::Input, terms.dtype}, {Opcode::ReduceSum, terms.dtype}};
      sum->outputs = {1};
      Op over_rows{{}, OpKind::Reduce, op.name, op.shape, sum, {terms}, {std::exchange(op.outputs[i], terms)}};
      over_rows.reduced_axes = rows;
      launches_.push_back({over_rows, {address, std::exchange(arguments[op.inputs.size() + i], address)}});
    }
  }

  /// The map stores the values and the indices of a `Put`, for a `Scatter` along one more axis.
  void add_scatter(Op& op, std::vector<Word>& arguments, std::size_t output) {
    using namespace backend;
    const auto program = std::make_shared<Program>();
    program->code = op.program->code;
    program->outputs = op.program->outputs;
    const int value = program->outputs[output];
    const Instruction put = program->code[value];
    program->code[value] = {Opcode::Constant, put.type};
    program->outputs[output] = put.args[0];
    program->outputs.push_back(put.args[1]);
    op.program = program;

    const auto [values, values_address] = temporary(op.outputs[output].dtype, op.shape);
    const auto [indices, indices_address] = temporary(int64, op.shape);
    Op scatter{{},      OpKind::Scatter,   put.immediate.pointer<const char>(),        op.shape,
               nullptr, {values, indices}, {std::exchange(op.outputs[output], values)}};
    op.outputs.push_back(indices);
    arguments.push_back(indices_address);
    scatter.accumulate = put.opcode == Opcode::PutAdd;
    scatter.shape.insert_at(0, 1);
    for (Operand* operand : {scatter.inputs.data(), &scatter.inputs[1], scatter.outputs.data()}) {
      const TableAxis axis = std::exchange(operand->table, {}).value_or(TableAxis{1, 0});
      operand->shape.insert_at(0, axis.size);
      operand->strides.insert_at(0, axis.stride);
    }
    launches_.push_back(
        {scatter,
         {values_address, indices_address, std::exchange(arguments[op.inputs.size() + output], values_address)}});
  }

  std::vector<std::pair<Op, std::vector<Word>>> launches_;
  std::vector<std::vector<double>> memory_;
};

/// With a workspace of its own.
inline void run_on_cpu(backend::Op op, std::vector<backend::Word> arguments) {
  PlainLaunches launches;
  launches.add(std::move(op), std::move(arguments));
  launches.run();
}

}  // namespace tenon::test
