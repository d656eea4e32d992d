// Writes a program's loads, arithmetic and stores as CUDA statements.

#include "kernels/cuda/program_writer.hpp"

#include "core/fail.hpp"
#include "kernels/cuda/expression.hpp"

namespace tenon::detail::cuda {

std::string pass_step(Call& call, std::int64_t step) {
  return step == 0 || step == 1 ? std::to_string(step) : call.pass(step);
}

ProgramWriter::ProgramWriter(Call& call, const Op& op, const Schedule& schedule, std::vector<Place> places, int width,
                             int row_width)
    : call_(call), op_(op), schedule_(schedule), places_(std::move(places)), width_(width), row_width_(row_width) {}

int ProgramWriter::width(Level level) const {
  if (level == Level::Uniform) return 1;
  return level == Level::Row ? row_width_ : width_;
}

std::string ProgramWriter::name(int value) const {
  const Level level = schedule_.levels[value];
  if (level == Level::Element) return text("v{}", value);
  return text("v{}[{}]", value, width(level) == 1 ? "0" : "e");
}

/// Whether an element's position is a row's label, with one 64-bit subtraction for the pack rather than for each
/// element. Empty if the instruction is no such test.
std::string ProgramWriter::position_test(const Instruction& equal) const {
  for (const int side : {0, 1}) {
    const Instruction& position = schedule_.program.code[equal.args.at(side)];
    const int label = equal.args.at(1 - side);
    if (position.opcode != Opcode::Input || position.type != int64 || width(schedule_.levels[label]) > 1) continue;
    const auto operand = static_cast<std::size_t>(position.immediate.integer);
    const Place& place = places_[operand];
    const bool has_literal_step = place.step.find_first_not_of("0123456789") == std::string::npos;
    if (op_.inputs[operand].source != Source::Position || schedule_.levels[label] == Level::Element ||
        !has_literal_step)
      continue;
    return text("small_difference({}, {}{}) == (e < count ? e : 0) * {}", name(label), place.word, place.offset,
                place.step);
  }
  return {};
}

std::string ProgramWriter::value_of(int value) {
  const Instruction& instruction = schedule_.program.code[value];
  if (instruction.opcode == Opcode::Input) {
    const auto operand = static_cast<std::size_t>(instruction.immediate.integer);
    const Place& place = places_[operand];
    switch (op_.inputs[operand].source) {
      case Source::Memory: return text("widen(m{}.at[e])", operand);
      case Source::Scalar: return word_value(place.word, instruction.type);
      case Source::Position: return text("{}{} + (e < count ? e : 0) * {}", place.word, place.offset, place.step);
    }
  }
  if (instruction.opcode == Opcode::Equal) {
    if (std::string test = position_test(instruction); !test.empty()) return test;
  }
  std::array<std::string, 3> args;
  for (int i = 0; i < backend::arity(instruction.opcode); ++i) args.at(i) = name(instruction.args.at(i));
  if (instruction.opcode != Opcode::CheckIndex) return expression(instruction, args);
  const std::string op_name = call_.pass(name_number(op_.name));
  return text("count > 0 ? checked({0}, {1}, {2}, {3}) : {0}", args[0], args[1], op_name, call_.pass(index_errors));
}

std::vector<std::size_t> ProgramWriter::loaded_operands(const Stretch& stretch) const {
  std::vector<std::size_t> operands;
  for (const int value : stretch.values) {
    const Instruction& instruction = schedule_.program.code[value];
    if (instruction.opcode != Opcode::Input) continue;
    const auto operand = static_cast<std::size_t>(instruction.immediate.integer);
    if (op_.inputs[operand].source == Source::Memory && !places_[operand].word.empty()) operands.push_back(operand);
  }
  return operands;
}

std::vector<std::size_t> ProgramWriter::stored_operands(const Stretch& stretch) const {
  std::vector<std::size_t> operands(stretch.outputs.begin(), stretch.outputs.end());
  for (std::size_t& operand : operands) operand += op_.inputs.size();
  std::erase_if(operands, [&](std::size_t operand) { return places_[operand].is_cached; });
  return operands;
}

std::vector<std::size_t> ProgramWriter::cached_among(std::size_t begin, std::size_t end) const {
  std::vector<std::size_t> operands;
  for (std::size_t operand = begin; operand < end; ++operand) {
    if (places_[operand].is_cached) operands.push_back(operand);
  }
  return operands;
}

bool ProgramWriter::is_packed(std::size_t operand, Level level) const {
  return level == Level::Element && width_ > 1 && places_[operand].step == "1";
}

// One branch covers all operands, so that their loads are in flight together.
void ProgramWriter::transfer(std::string_view call, const std::vector<std::size_t>& operands, Level level) {
  std::string at_once;
  std::string one_by_one;
  for (const std::size_t operand : operands) {
    const bool packed = is_packed(operand, level);
    const std::string start = fmt::format(fmt::runtime(call), operand);
    (packed ? one_by_one : call_.body) += text("{}, {}, count);\n", start, places_[operand].step);
    if (packed) at_once += text("{});\n", start);
  }
  if (!at_once.empty()) call_.body += text("if (whole) {{\n{}}} else {{\n{}}}\n", at_once, one_by_one);
}

void ProgramWriter::declare(int value) {
  call_.body +=
      text("{} v{}[{}];\n", held_type(schedule_.program.code[value].type), value, width(schedule_.levels[value]));
}

void ProgramWriter::locate(const std::vector<std::size_t>& operands, Level level) {
  std::string aligned;
  for (const std::size_t operand : operands) {
    call_.body += text("{0}* const p{1} = pointer<{0}>({2}){3};\nPack<{0}, {4}> m{1};\n",
                       stored_type(operand_at(op_, operand).dtype), operand, places_[operand].word,
                       places_[operand].offset, width(level));
    if (is_packed(operand, level)) aligned += text(" & m{0}.is_aligned(p{0})", operand);
  }
  if (!aligned.empty()) call_.body += text("const bool whole = (count == {}){};\n", width_, aligned);
}

void ProgramWriter::fetch(std::string_view count) {
  const std::vector<std::size_t> inputs = cached_among(0, op_.inputs.size());
  call_.body += text("const int count = {};\n", count);
  locate(inputs, Level::Element);
  transfer("s{0}.fetch(slot, p{0}", inputs, Level::Element);
}

void ProgramWriter::store_sums(std::string_view count) {
  const std::vector<std::size_t> outputs = cached_among(op_.inputs.size(), places_.size());
  call_.body += text("const int count = {};\n", count);
  locate(outputs, Level::Element);
  transfer("s{0}[slot].store(p{0}", outputs, Level::Element);
}

void ProgramWriter::load(const Stretch& stretch) {
  std::vector<std::size_t> loaded;
  for (const std::size_t operand : loaded_operands(stretch)) {
    if (places_[operand].is_cached) {
      call_.body += text("const auto m{0} = s{0}[slot];\n", operand);
    } else {
      loaded.push_back(operand);
    }
  }
  std::vector<std::size_t> in_memory = loaded;
  for (const std::size_t operand : stored_operands(stretch)) in_memory.push_back(operand);
  locate(in_memory, stretch.level);
  transfer("m{0}.load(p{0}", loaded, stretch.level);
}

void ProgramWriter::compute_and_store(const Stretch& stretch) {
  const Program& program = schedule_.program;
  std::string& body = call_.body;
  for (const int value : stretch.reductions) {
    body += text("Pack<{}, {}> terms{};\n", held_type(program.code[value].type), width_, value);
  }
  std::string additions;
  for (const std::size_t output : stretch.outputs) {
    const std::size_t operand = op_.inputs.size() + output;
    if (!places_[operand].is_cached) continue;
    body += text("Pack<{}, {}> m{};\n", stored_type(op_.outputs[output].dtype), width_, operand);
    additions += text("s{0}.add(slot, m{0});\n", operand);
  }
  body += text("#pragma unroll\nfor (int e = 0; e < {}; ++e) {{\n", width(stretch.level));
  for (const int value : stretch.values) {
    if (stretch.level == Level::Element) body += text("const {} ", held_type(program.code[value].type));
    body += text("{} = {};\n", name(value), value_of(value));
  }
  for (const int value : stretch.reductions) {
    body += text("terms{}.at[e] = {};\n", value, name(program.code[value].args[0]));
  }
  for (const std::size_t output : stretch.outputs) {
    body += text("m{}.at[e] = narrow<{}>({});\n", op_.inputs.size() + output, stored_type(op_.outputs[output].dtype),
                 name(program.outputs[output]));
  }
  body += "}\n" + additions;
  for (const int value : stretch.reductions) body += text("totals{0}.add(terms{0}, count);\n", value);
  transfer("m{0}.store(p{0}", stored_operands(stretch), stretch.level);
}

void ProgramWriter::write(const Stretch& stretch, std::string_view count) {
  if (stretch.values.empty() && stretch.outputs.empty() && stretch.reductions.empty()) return;
  if (stretch.level != Level::Element) {
    for (const int value : stretch.values) declare(value);
  }
  call_.body += text("{{\nconst int count = {};\n", count);
  load(stretch);
  compute_and_store(stretch);
  call_.body += "}\n";
}

}  // namespace tenon::detail::cuda
