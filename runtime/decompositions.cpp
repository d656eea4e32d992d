// Does a refused launch's work by simpler launches.

#include "runtime/decompositions.hpp"

#include "runtime/primitives.hpp"

#include <map>

namespace tenon::detail {
namespace {

View converted(Session& session, DeviceState& device, const View& x, DType dtype, const char* name) {
  const View distinct = x.without_repeats();
  const View copy = session.allocate(device, distinct.shape, dtype);
  session.run(device, copy_launch(copy, distinct, name));
  return copy.expanded(x.shape);
}

/// Runs parts of one program, each reading the reductions that earlier parts have stored.
class ProgramParts {
 public:
  ProgramParts(Session& session, DeviceState& device, const Launch& whole)
      : session_(session), device_(device), whole_(whole) {}

  void reduce(const std::vector<int>& reductions) {
    const AxisMask axes = whole_.reduced_axes();
    std::vector<View> totals;
    totals.reserve(reductions.size());
    for (const int value : reductions) {
      totals.push_back(session_.allocate(device_, reduced_shape(whole_.shape, axes), whole_.program->code[value].type));
    }
    run(OpKind::Reduce, whole_.shape, reductions, totals);
    for (std::size_t i = 0; i < totals.size(); ++i) stored_[reductions[i]] = totals[i];
  }

  void run(OpKind kind, const Shape& shape, const std::vector<int>& values, const std::vector<View>& outputs) {
    if (values.empty()) return;
    builder_ = {};
    inputs_.clear();
    copies_.assign(whole_.program->code.size(), -1);
    std::vector<int> results = values;
    for (int& result : results) result = copy(result);
    const std::shared_ptr<const Program> program = intern(builder_.finish(results));
    Launch part{program_header(whole_.name, *program, shape, kind == OpKind::Map ? 0 : whole_.reduced_axes(), kind)};
    for (const View& input : inputs_) part.inputs.push_back(&input);
    for (const View& output : outputs) part.outputs.push_back(&output);
    session_.run(device_, part);
  }

 private:
  int read(const View& view, DType type) {
    inputs_.push_back(view.without_repeats());
    return builder_.input(inputs_.size() - 1, type);
  }

  int copy(int value) {
    if (copies_[value] >= 0) return copies_[value];
    Instruction instruction = whole_.program->code[value];
    if (stored_.contains(value)) return copies_[value] = read(stored_[value], instruction.type);
    if (instruction.opcode == Opcode::Input) {
      View input = whole_.inputs[instruction.immediate.integer]->expanded(whole_.shape);
      for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
        if (input.strides[axis] == 0) input.shape[axis] = 1;  // Also along an empty axis, which a row's map lacks.
      }
      return copies_[value] = read(input, instruction.type);
    }
    for (int i = 0; i < backend::arity(instruction.opcode); ++i) instruction.args[i] = copy(instruction.args[i]);
    return copies_[value] = builder_.add(instruction);
  }

  Session& session_;
  DeviceState& device_;
  const Launch& whole_;
  std::map<int, View> stored_;
  ProgramBuilder builder_;
  std::vector<View> inputs_;
  std::vector<int> copies_;
};

}  // namespace

void split_rows(Session& session, DeviceState& device, const Launch& launch) {
  const Program& program = *launch.program;
  const std::vector<int> depths = reduction_depths(program);
  ProgramParts parts(session, device, launch);
  for (int depth = 1; depth <= reduction_depth(program); ++depth) {
    std::vector<int> reductions;
    for (int value = 0; value < std::ssize(depths); ++value) {
      if (depths[value] == depth && backend::is_reduction(program.code[value].opcode)) reductions.push_back(value);
    }
    parts.reduce(reductions);
  }

  const Shape row_shape = reduced_shape(launch.shape, launch.reduced_axes());
  for (const bool per_row : {false, true}) {
    std::vector<int> values;
    std::vector<View> outputs;
    for (std::size_t i = 0; i < launch.outputs.size(); ++i) {
      View output = launch.outputs[i]->without_repeats();
      if (broadcasts_to(output.shape, row_shape) != per_row) continue;
      values.push_back(program.outputs[i]);
      outputs.push_back(std::move(output));
    }
    parts.run(OpKind::Map, per_row ? row_shape : launch.shape, values, outputs);
  }
}

void multiply_in_float32(Session& session, DeviceState& device, const Launch& launch) {
  std::vector<View> inputs;
  for (const View* input : launch.inputs) inputs.push_back(converted(session, device, *input, float32, launch.name));
  const View product = session.allocate(device, launch.shape, float32);
  Launch wide{launch, {}, {&product}};
  wide.decomposition = nullptr;
  for (const View& input : inputs) wide.inputs.push_back(&input);
  session.run(device, wide);
  session.run(device, copy_launch(*launch.outputs[0], product, launch.name));
}

void multiply_by_reduction(Session& session, DeviceState& device, const Launch& launch) {
  // Over [..., M, N, K].
  const std::size_t rank = launch.shape.size();
  const View a = launch.inputs[0]->unsqueezed(rank - 1);
  const View b = launch.inputs[1]->transposed(rank - 2, rank - 1).unsqueezed(rank - 2);
  const View addend = launch.inputs.size() == 3 ? launch.inputs[2]->unsqueezed(rank) : View::scalar(0);
  const View out = launch.outputs[0]->unsqueezed(rank);
  Shape shape = launch.shape;
  shape.push_back(a.shape.back());

  ProgramBuilder builder;
  const int left = builder.input(0, int64);
  const int term = builder.add({Opcode::Mul, int64, {left, builder.input(1, int64)}});
  const int total = builder.add({Opcode::ReduceSum, int64, {term}});
  const int result = builder.add({Opcode::Add, int64, {total, builder.input(2, int64)}});
  const std::shared_ptr<const Program> program = intern(builder.finish(std::array{result}));
  session.run(
      device,
      {program_header(launch.name, *program, shape, axis_bit(rank), OpKind::Reduce), {&a, &b, &addend}, {&out}});
}

void scatter_add_in_wide_type(Session& session, DeviceState& device, const Launch& launch) {
  const View& out = *launch.outputs[0];
  const DType type = is_floating_point(out.dtype) ? float32 : int64;
  const View source = converted(session, device, *launch.inputs[0], type, launch.name);
  const View totals = converted(session, device, out, type, launch.name);
  Launch wide{launch, {&source, launch.inputs[1]}, {&totals}};
  wide.decomposition = nullptr;
  session.run(device, wide);
  session.run(device, copy_launch(out, totals, launch.name));
}

}  // namespace tenon::detail
