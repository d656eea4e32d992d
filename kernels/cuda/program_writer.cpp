// Writes a program's loads, arithmetic and stores as CUDA statements.

#include "kernels/cuda/program_writer.hpp"

#include "core/fail.hpp"
#include "kernels/cuda/expression.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::detail::cuda {
namespace {

bool is_constant(const Instruction& instruction, double value) {
  return instruction.opcode == Opcode::Constant && instruction.immediate.real() == value;
}

/// The other argument, if `instruction` has this opcode in float32 and one argument is this constant.
const Instruction* beside_constant(const Program& program, const Instruction& instruction, Opcode opcode,
                                   double constant) {
  if (instruction.opcode != opcode || instruction.type != float32) return nullptr;
  const Instruction* const first = &program.code[instruction.args[0]];
  const Instruction* const second = &program.code[instruction.args[1]];
  if (is_constant(*first, constant)) return second;
  return is_constant(*second, constant) ? first : nullptr;
}

/// The place of exp(x), if this is 1 / (1 + exp(x)) in float32. There the exponential's error is already more than a
/// division's last bit.
std::optional<int> sigmoid_exponential(const Program& program, const Instruction& quotient) {
  if (quotient.opcode != Opcode::Div || quotient.type != float32 || !is_constant(program.code[quotient.args[0]], 1))
    return std::nullopt;
  const Instruction* const term = beside_constant(program, program.code[quotient.args[1]], Opcode::Add, 1);
  if (term == nullptr || (term->opcode != Opcode::Exp && term->opcode != Opcode::Exp2)) return std::nullopt;
  return static_cast<int>(term - program.code.data());
}

/// exp(x - max(x)) for x of a half type, as in a softmax. There the accurate routine would take longer than the memory
/// does, and the quick one adds no more error than a subtraction.
bool is_weight_of_half_score(const Op& op, const Program& program, const Instruction& exponential) {
  if (exponential.opcode != Opcode::Exp || exponential.type != float32) return false;
  const Instruction* score = &program.code[exponential.args[0]];
  bool is_shifted = false;
  for (; score->opcode == Opcode::Sub; score = &program.code[score->args[0]])
    is_shifted |= program.code[score->args[1]].opcode == Opcode::ReduceMax;
  return is_shifted && (score->opcode == Opcode::Narrow ||
                        (score->opcode == Opcode::Input && is_half(op.inputs[operand_of(*score)].dtype)));
}

/// The operand, if this is the largest or least of its elements as they are stored, in a half type.
std::optional<std::size_t> half_operand_of_extreme(const Op& op, const Program& program, const Instruction& reduction) {
  const Instruction& term = program.code[reduction.args[0]];
  if ((reduction.opcode != Opcode::ReduceMax && reduction.opcode != Opcode::ReduceMin) || term.opcode != Opcode::Input)
    return std::nullopt;
  const Operand& operand = op.inputs[operand_of(term)];
  return operand.source == Source::Memory && is_half(operand.dtype) ? std::optional(operand_of(term)) : std::nullopt;
}

}  // namespace

std::string pass_step(Call& call, std::int64_t step) {
  return step == 0 || step == 1 ? std::to_string(step) : call.pass(step);
}

ElementSchedule::ElementSchedule(const Op& map)
    : schedule(map, LoopNest(map), false), values(schedule.levels.size()), outputs(map.outputs.size()) {
  std::ranges::fill(schedule.levels, Level::Element);
  std::iota(values.begin(), values.end(), 0);
  std::iota(outputs.begin(), outputs.end(), 0);
}

std::shared_ptr<const ElementSchedule> ElementSchedule::of(const Op& map) {
  return remembered(Form(map), [&] { return ElementSchedule(map); });
}

ProgramWriter::ProgramWriter(Call& call, const Op& op, const Schedule& schedule, std::vector<Place> places, int width,
                             int row_width)
    : call_(call), op_(op), schedule_(schedule), places_(std::move(places)), width_(width), row_width_(row_width) {
  const Program& program = schedule.program;
  for (int value = 0; value < std::ssize(program.code); ++value) {
    const Instruction& instruction = program.code[value];
    if (instruction.opcode == Opcode::Take) {
      checks_[value] = pass_table_axis(instruction, operand_of(program.code[instruction.args[0]]));
    } else if (instruction.opcode == Opcode::CheckIndex) {
      const std::string op_name = call.pass(name_number(op.name));
      checks_[value] = op_name + ", " + call.pass(index_errors);
    }
  }
  for (std::size_t output = 0; output < op.outputs.size(); ++output) {
    const std::size_t operand = op.inputs.size() + output;
    if (op.outputs[output].table) put_axes_[operand] = pass_table_axis(program.code[program.outputs[output]], operand);
  }
}

Form ProgramWriter::form() const {
  Form form(op_);
  form.add(schedule_.levels, schedule_.element_outputs, width_, row_width_, call_.prelude, call_.words.size());
  for (const auto& [word, offset, step, is_cached, is_aligned] : places_)
    form.add(word, offset, step, is_cached, is_aligned);
  return form;
}

int ProgramWriter::width(Level level) const {
  if (level == Level::Uniform) return 1;
  return level == Level::Row ? row_width_ : width_;
}

std::string ProgramWriter::name(int value) const {
  const Level level = schedule_.levels[value];
  if (level == Level::Element) return text("v{}", value);
  return text("v{}[{}]", value, width(level) == 1 ? "0" : "e");
}

/// For a test of whether an element's position is a row's label, which takes one 64-bit subtraction for the pack.
std::optional<ProgramWriter::LabelTest> ProgramWriter::label_test(const Instruction& equal) const {
  if (equal.opcode != Opcode::Equal) return std::nullopt;
  for (const int side : {0, 1}) {
    const Instruction& position = schedule_.program.code[equal.args.at(side)];
    const int label = equal.args.at(1 - side);
    if (position.opcode != Opcode::Input || position.type != int64 || width(schedule_.levels[label]) > 1) continue;
    const auto operand = operand_of(position);
    const Place& place = places_[operand];
    const bool has_literal_step = place.step.find_first_not_of("0123456789") == std::string::npos;
    if (op_.inputs[operand].source != Source::Position || schedule_.levels[label] == Level::Element ||
        !has_literal_step)
      continue;
    return LabelTest{text("small_difference({}, {}{})", name(label), place.word, place.offset), place.step};
  }
  return std::nullopt;
}

bool ProgramWriter::is_shared_by_pack(int value) const {
  const Instruction& instruction = schedule_.program.code[value];
  if (width(schedule_.levels[value]) == 1) return true;
  if (instruction.opcode == Opcode::Input) return places_[operand_of(instruction)].step == "0";
  return !backend::is_reduction(instruction.opcode) &&
         std::ranges::all_of(arguments(instruction), [&](int argument) { return is_shared_by_pack(argument); });
}

std::string ProgramWriter::pass_table_axis(const Instruction& instruction, std::size_t operand) {
  const auto [size, stride] = operand_at(op_, operand).table.value_or(backend::TableAxis{});
  const std::string axis = call_.pass_plan(
      "IndexedAxis", IndexedAxis{size, stride, name_number(instruction.immediate.pointer<const char>())});
  return axis + ", " + call_.pass(index_errors);
}

std::string ProgramWriter::table_start(std::size_t operand) const {
  return text("pointer<{}>({}){}", stored_type(operand_at(op_, operand).dtype), places_[operand].word,
              places_[operand].offset);
}

/// The loop over a pack is unrolled, so its first turn can load for all.
std::string ProgramWriter::take(int value) const {
  const Instruction& instruction = schedule_.program.code[value];
  const std::size_t table = operand_of(schedule_.program.code[instruction.args[0]]);
  const std::string& step = places_[table].step;
  const std::string rest = text("{}, {}", name(instruction.args[1]), checks_.at(value));
  if (!is_shared_by_pack(instruction.args[1])) {
    return text("widen(take<1>({} + (e < count ? e : 0) * {}, 1, min(count, 1), {}).at[0])", table_start(table), step,
                rest);
  }
  const int pack = width(schedule_.levels[value]);
  return text("widen((e == 0 ? taken{0} = take<{1}>({2}, {3}, min(count, {1}), {4}) : taken{0}).at[e])", value, pack,
              table_start(table), step, rest);
}

std::string ProgramWriter::weight_of_half_score(int value) const {
  const std::vector<Instruction>& code = schedule_.program.code;
  const int difference = code[value].args[0];
  const auto [score, subtrahend, unused] = code[difference].args;
  // A fused multiply-add rounds the subtrahend alone, which only a small one can bear, as a logarithm is.
  if (code[subtrahend].opcode == Opcode::Log) return text("quick_exp({}, {})", name(score), name(subtrahend));
  // Beside the largest score's 1, a subnormal would add nothing.
  const auto sums_it = [&](const Instruction& x) { return x.opcode == Opcode::ReduceSum && x.args[0] == value; };
  const bool is_from_largest = code[subtrahend].opcode == Opcode::ReduceMax && code[subtrahend].args[0] == score;
  if (is_from_largest && read_counts(schedule_.program)[value] == 1 && std::ranges::any_of(code, sums_it))
    return text("quick_exp2({} * 1.44269504F)", name(difference));
  return text("quick_exp({}, 0)", name(difference));
}

std::string ProgramWriter::value_of(int value) const {
  const Instruction& instruction = schedule_.program.code[value];
  if (instruction.opcode == Opcode::Input) {
    const auto operand = operand_of(instruction);
    const Place& place = places_[operand];
    switch (op_.inputs[operand].source) {
      case Source::Link:
      case Source::Memory: return text("widen(m{}, e)", operand);
      case Source::Scalar: return word_value(place.word, instruction.type);
      case Source::Position: return text("{}{} + (e < count ? e : 0) * {}", place.word, place.offset, place.step);
    }
  }
  if (instruction.opcode == Opcode::Take) return take(value);
  if (instruction.opcode == Opcode::Put || instruction.opcode == Opcode::PutAdd) return name(instruction.args[0]);
  if (const std::optional<LabelTest> test = label_test(instruction))
    return text("{} == (e < count ? e : 0) * {}", test->distance, test->step);
  if (const auto power = sigmoid_exponential(schedule_.program, instruction))
    return text("reciprocal_of_one_plus({})", name(*power));
  if (const Instruction* term = beside_constant(schedule_.program, instruction, Opcode::Add, 1);
      term != nullptr && term->opcode == Opcode::Erf)
    return text("one_plus_erf({})", name(term->args[0]));
  if (is_weight_of_half_score(op_, schedule_.program, instruction)) return weight_of_half_score(value);
  std::array<std::string, 3> args;
  for (int i = 0; i < backend::arity(instruction.opcode); ++i) args.at(i) = name(instruction.args.at(i));
  if (instruction.opcode != Opcode::CheckIndex) return expression(instruction, args);
  return text("count > 0 ? checked({0}, {1}, {2}) : {0}", args[0], args[1], checks_.at(value));
}

std::vector<std::size_t> ProgramWriter::loaded_operands(const Stretch& stretch) const {
  std::vector<std::size_t> operands;
  for (const int value : stretch.values) {
    const Instruction& instruction = schedule_.program.code[value];
    if (instruction.opcode != Opcode::Input) continue;
    const auto operand = operand_of(instruction);
    const Operand& input = op_.inputs[operand];
    if (input.source == Source::Memory && !input.table && !places_[operand].word.empty()) operands.push_back(operand);
  }
  return operands;
}

std::vector<std::size_t> ProgramWriter::stored_operands(const Stretch& stretch) const {
  std::vector<std::size_t> operands(stretch.outputs.begin(), stretch.outputs.end());
  for (std::size_t& operand : operands) operand += op_.inputs.size();
  std::erase_if(operands, [&](std::size_t operand) {
    return places_[operand].is_cached || places_[operand].word.empty() || operand_at(op_, operand).table;
  });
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
    if (!is_packed(operand, level)) continue;
    aligned += text(" & ({1}m{0}.is_aligned(p{0}))", operand, places_[operand].is_aligned ? "is_aligned || " : "");
  }
  if (!aligned.empty()) call_.body += text("const bool whole = (count == {}){};\n", width_, aligned);
}

void ProgramWriter::fetch(const std::vector<std::size_t>& inputs, std::string_view count) {
  call_.body += text("const int count = {};\n", count);
  locate(inputs, Level::Element);
  transfer("s{0}.fetch(is_aligned, slot, p{0}", inputs, Level::Element);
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

/// Adds the statements that go before, in and after the loop over a pack. Outputs are narrowed after it, two at a time.
void ProgramWriter::write_output(std::size_t output, int width, std::string& before, std::string& inside,
                                 std::string& after) {
  const std::size_t operand = op_.inputs.size() + output;
  const int value = schedule_.program.outputs[output];
  const Instruction& instruction = schedule_.program.code[value];
  before += text("Pack<{}, {}> o{};\n", held_type(instruction.type), width, operand);
  inside += text("o{}.at[e] = {};\n", operand, name(value));
  const std::string pack = text("narrowed<{}>(o{})", stored_type(op_.outputs[output].dtype), operand);
  if (!op_.outputs[output].table) {
    after +=
        places_[operand].is_cached ? text("s{}.add(slot, {});\n", operand, pack) : text("m{} = {};\n", operand, pack);
    return;
  }
  before += text("Pack<i64, {}> indices{};\n", width, operand);
  inside += text("indices{}.at[e] = {};\n", operand, name(instruction.args[1]));
  after += text("put<{}, {}>({}, {}, count, {}, indices{}, {});\n", instruction.opcode == Opcode::PutAdd,
                is_shared_by_pack(instruction.args[1]), table_start(operand), places_[operand].step, pack, operand,
                put_axes_.at(operand));
}

/// Whether storing an output would change memory, if it is an input times one number; else empty. Clipping scales
/// most gradients by 1, in place.
std::string ProgramWriter::test_for_change(std::size_t operand, const Stretch& stretch) const {
  const std::vector<Instruction>& code = schedule_.program.code;
  const Instruction& product = code[schedule_.program.outputs[operand - op_.inputs.size()]];
  if (stretch.level != Level::Element || product.opcode != Opcode::Mul) return {};
  const int factor = product.args[1];
  const Instruction& scaled = code[product.args[0]];
  if (scaled.opcode != Opcode::Input || schedule_.levels[factor] != Level::Uniform) return {};
  const std::size_t input = operand_of(scaled);
  if (std::ranges::count(loaded_operands(stretch), input) == 0 || places_[input].is_cached ||
      op_.inputs[input].dtype != operand_at(op_, operand).dtype)
    return {};
  return text("{} != 1 || p{} != p{} || {} != {}", name(factor), input, operand, places_[input].step,
              places_[operand].step);
}

void ProgramWriter::store(const Stretch& stretch) {
  std::vector<std::size_t> always;
  for (const std::size_t operand : stored_operands(stretch)) {
    const std::string test = test_for_change(operand, stretch);
    if (test.empty()) {
      always.push_back(operand);
      continue;
    }
    call_.body += text("if ({}) {{\n", test);
    transfer("m{0}.store(p{0}", {operand}, stretch.level);
    call_.body += "}\n";
  }
  transfer("m{0}.store(p{0}", always, stretch.level);
}

void ProgramWriter::compute_and_store(const Stretch& stretch) {
  const Program& program = schedule_.program;
  const int pack = width(stretch.level);
  std::string before;
  std::string inside;
  std::string after;
  std::string is_labelled;
  for (const int value : stretch.values) {
    const Instruction& instruction = program.code[value];
    if (instruction.opcode == Opcode::Input && op_.inputs[operand_of(instruction)].table) continue;
    if (instruction.opcode == Opcode::Take) {
      const DType dtype = op_.inputs[operand_of(program.code[instruction.args[0]])].dtype;
      before += text("Pack<{}, {}> taken{};\n", stored_type(dtype), pack, value);
    }
    if (stretch.level == Level::Element) inside += text("const {} ", held_type(instruction.type));
    const std::optional<LabelTest> test = pack > 1 && is_labelled.empty() ? label_test(instruction) : std::nullopt;
    if (test) is_labelled = text("u32({}) <= {} * {}", test->distance, pack - 1, test->step);
    inside += text("{} = {}{};\n", name(value), test ? "is_labelled && " : "", value_of(value));
  }
  for (const int value : stretch.reductions) {
    if (const std::optional<std::size_t> operand = half_operand_of_extreme(op_, program, program.code[value]);
        operand && schedule_.levels[program.code[value].args[0]] == Level::Element) {
      after += text("totals{}.add_stored(m{});\n", value, *operand);
      continue;
    }
    before += text("Pack<{}, {}> terms{};\n", held_type(program.code[value].type), width_, value);
    inside += text("terms{}.at[e] = {};\n", value, name(program.code[value].args[0]));
    after += text("totals{0}.add(terms{0}, count);\n", value);
  }
  for (const std::size_t output : stretch.outputs) write_output(output, pack, before, inside, after);
  std::string loop = text("#pragma unroll\nfor (int e = 0; e < {}; ++e) {{\n{}}}\n", pack, inside);
  // One pack of a row holds its label, so the others have a loop that is spared the tests.
  if (!is_labelled.empty()) {
    loop = text(
        "if ({0}) {{\nconstexpr bool is_labelled = true;\n{1}}} else {{\nconstexpr bool is_labelled = false;\n{1}}}\n",
        is_labelled, loop);
  }
  call_.body += before + loop + after;
  store(stretch);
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
