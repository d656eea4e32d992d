// Runs a case on a card and on the CPU, and compares the memory.

#include "tests/backends/cuda/harness.hpp"

#include "core/fail.hpp"
#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/support/run_on_cpu.hpp"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>

namespace tenon::test {
namespace {

/// Elements before and after each operand, where a stray write would land.
constexpr int64_t margin = 64;

std::string required_gpu() {
  const char* named = std::getenv("TENON_DEVICE");
  return named != nullptr && std::string_view(named).starts_with("cuda") ? named : "";
}

boost::test_tools::assertion_result gpu_test_can_run(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result can_run(!required_gpu().empty() || GpuContext::is_available());
  can_run.message() << GpuContext::unavailable_reason();
  return can_run;
}

/// The memory around one argument.
struct Block {
  DType dtype = float64;
  int64_t first = 0;  ///< The operand's first element.
  Bytes bytes;

  int64_t count() const { return static_cast<int64_t>(bytes.size() / element_size(dtype)); }
  Word address(Word start) const { return {start.integer + first * static_cast<int64_t>(element_size(dtype))}; }

  Block as(DType other) const {
    if (other == dtype) return *this;
    Block converted{other, first, Bytes(count() * element_size(other))};
    const Formula same = [](ProgramBuilder& /*builder*/, const std::vector<int>& x) { return x; };
    run_on_cpu(program_op(OpKind::Map, 0, {dense(dtype, {count()})}, {dense(other, {count()})}, same),
               {Word::of(bytes.data()), Word::of(converted.bytes.data())});
    return converted;
  }

  Word word(int64_t position) const {
    Word word;
    std::memcpy(&word, &bytes[position * sizeof(Word)], sizeof(Word));
    return word;
  }
};

DType widest(DType dtype) { return is_floating_point(dtype) ? float64 : int64; }

Word draw(const Values& values, DType dtype, std::mt19937& random) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array special_reals{0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e30, infinity, -infinity, double{NAN}};
  constexpr std::array special_integers{INT64_MIN, INT64_MAX, int64_t{0}, int64_t{-1}, int64_t{1} << 40};
  const bool special = values.special && random() % 4 == 0;
  const double value = values.low + (values.high - values.low) * (static_cast<double>(random()) / 0x1p32);
  if (!is_floating_point(dtype)) {
    return {special ? special_integers.at(random() % special_integers.size())
                    : static_cast<int64_t>(std::floor(value))};
  }
  if (special) return Word::of(special_reals.at(random() % special_reals.size()));
  return Word::of(values.whole ? std::floor(value) : value);
}

Block draw_block(const Operand& operand, const Values& values, int64_t misalignment, std::mt19937& random) {
  const detail::Extent extent = detail::reach(operand.shape, operand.strides);
  const int64_t before = margin + misalignment;
  Block block{widest(operand.dtype), before - extent.begin, Bytes((before + extent.size() + margin) * sizeof(Word))};
  for (std::size_t at = 0; at < block.bytes.size(); at += sizeof(Word)) {
    const Word word = draw(values, operand.dtype, random);
    std::memcpy(&block.bytes[at], &word, sizeof(Word));
  }
  return block.as(operand.dtype);
}

/// The operands in the order of the launch's arguments.
std::vector<Operand*> operands_of(Op& op) {
  std::vector<Operand*> operands;
  for (Operand& input : op.inputs) operands.push_back(&input);
  for (Operand& output : op.outputs) operands.push_back(&output);
  for (Op& member : op.members) std::ranges::copy(operands_of(member), std::back_inserter(operands));
  return operands;
}

/// The CPU has no product of half types. One in float32, rounded once, is what the GPU must give.
Op reference_op(Op op) {
  if (op.kind != OpKind::Matmul && op.kind != OpKind::FusedMatmul) return op;
  for (Operand* operand : operands_of(op)) {
    if (is_floating_point(operand->dtype)) operand->dtype = backend::register_type(operand->dtype);
  }
  return op;
}

/// Empty if the two agree.
std::string first_difference(const Block& on_gpu, const Block& on_cpu, double tolerance) {
  if (on_gpu.bytes == on_cpu.bytes) return {};
  const Block actual = on_gpu.as(widest(on_gpu.dtype));
  const Block expected = on_cpu.as(actual.dtype);
  for (int64_t i = 0; i < actual.count(); ++i) {
    const Word a = actual.word(i);
    const Word b = expected.word(i);
    if (a == b) continue;
    if (actual.dtype == int64) return detail::text("at {}: {} is not {}", i - actual.first, a.integer, b.integer);
    if (std::isnan(a.real()) && std::isnan(b.real())) continue;
    if (std::isfinite(b.real()) && std::abs(a.real() - b.real()) <= tolerance * std::max(std::abs(b.real()), 1.0))
      continue;
    return detail::text("at {}: {} is not {}", i - actual.first, a.real(), b.real());
  }
  return {};
}

/// The same random arguments on both sides.
struct Twins {
  Twins(Gpu& gpu, const Case& tested) : op(tested.op), reference(reference_op(op)) {
    std::mt19937 random(1);
    const std::vector<Operand*> operands = operands_of(op);
    const std::vector<Operand*> reference_operands = operands_of(reference);
    on_gpu.resize(operands.size());
    on_cpu.resize(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Values& values = tested.own_values.contains(i) ? tested.own_values.at(i) : tested.values;
      if (tested.same_as.contains(i)) {
        on_gpu[i] = on_gpu[tested.same_as.at(i)];
        on_cpu[i] = on_cpu[tested.same_as.at(i)];
      } else if (operands[i]->source != Source::Memory) {
        on_gpu[i] = on_cpu[i] = draw(values, operands[i]->dtype, random);
      } else {
        const Block drawn = draw_block(*operands[i], values, tested.misalignment, random);
        auto& [start, block] = memory[i] = {gpu.upload(drawn.bytes), drawn.as(reference_operands[i]->dtype)};
        on_gpu[i] = drawn.address(start);
        on_cpu[i] = block.address(Word::of(block.bytes.data()));
      }
    }
  }

  Op op;
  Op reference;
  std::vector<Word> on_gpu;
  std::vector<Word> on_cpu;
  std::map<std::size_t, std::pair<Word, Block>> memory;  ///< The GPU's copy and the CPU's, by argument.
};

void check_case(Gpu& gpu, const Case& tested) {
  Twins twins(gpu, tested);
  gpu.launch(twins.op, twins.on_gpu);
  run_on_cpu(twins.reference, twins.on_cpu);
  const std::vector<Operand*> operands = operands_of(twins.op);
  for (const auto& [argument, copies] : twins.memory) {
    const Block expected = copies.second.as(operands[argument]->dtype);
    const Block actual{expected.dtype, expected.first, gpu.download<std::byte>(copies.first, expected.bytes.size())};
    const std::string difference = first_difference(actual, expected, tested.tolerance);
    BOOST_CHECK_MESSAGE(difference.empty(), tested.name << ": argument " << argument << " " << difference);
  }
}

}  // namespace

boost::unit_test::precondition needs_gpu() { return boost::unit_test::precondition(gpu_test_can_run); }

Gpu::Gpu()
    : backend(Device(required_gpu().empty() ? "cuda" : required_gpu()).backend()), stream(backend.create_stream()) {}

Gpu::~Gpu() {
  for (void* memory : memory_) backend.free(memory);
}

void* Gpu::allocate(std::size_t bytes) {
  void* memory = backend.allocate(bytes);
  if (memory == nullptr) throw OutOfMemory("the GPU has no room for the test");
  return memory_.emplace_back(memory);
}

backend::Prepared Gpu::prepare(const Op& op) {
  backend::Prepared prepared = backend.prepare(op);
  if (!prepared.kernel) throw DeviceError("the GPU refuses: " + prepared.refusal);
  return prepared;
}

void Gpu::launch(const Op& op, const std::vector<Word>& arguments) {
  const backend::Prepared prepared = prepare(op);
  const Word poisoned =
      prepared.workspace_bytes > 0 ? upload(Bytes(prepared.workspace_bytes, std::byte{0xff})) : Word{};
  backend.launch(*prepared.kernel, arguments, poisoned.pointer(), stream.get());
}

std::vector<Word> draw_arguments(Gpu& gpu, const Case& tested) { return Twins(gpu, tested).on_gpu; }

void check_against_cpu(const Cases& cases) {
  BackendDevice& backend = Gpu().backend;
  in_parallel(cases.size(), [&](std::size_t i) { backend.prepare(cases[i].op); });
  for (const Case& tested : cases) {
    try {
      Gpu gpu;
      for (int launch = 0; launch < tested.launches; ++launch) check_case(gpu, tested);
    } catch (const Error& error) {
      BOOST_ERROR(tested.name << ": " << error.what());
    }
  }
}

}  // namespace tenon::test
