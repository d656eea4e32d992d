// CUDA graphs, as segments of launches.

#include "tests/backends/cuda/harness.hpp"

#include <deque>
#include <random>

namespace tenon::test {
namespace {

using Inputs = const std::vector<int>&;
using Floats = std::vector<float>;

/// Steps that read and write a few buffers, each after all the earlier ones that it conflicts with.
class Plan {
 public:
  explicit Plan(Gpu& gpu) : gpu_(gpu) {}

  /// The last argument is written.
  void add(const backend::Prepared& prepared, const std::vector<Word>& arguments) {
    std::vector<int>& after = after_.emplace_back();
    for (std::size_t earlier = 0; earlier < steps_.size(); ++earlier) {
      const std::span<const Word> used = steps_[earlier].arguments;
      if (std::ranges::count(arguments, used.back()) + std::ranges::count(used, arguments.back()) == 0) continue;
      after.push_back(static_cast<int>(earlier));
    }
    kernels_.push_back(prepared.kernel);
    steps_.push_back(
        {prepared.kernel.get(), arguments_.emplace_back(arguments), gpu_.allocate(prepared.workspace_bytes), after});
  }

  std::unique_ptr<backend::Segment> capture() const { return gpu_.backend.capture(steps_, gpu_.stream.get()); }

  void launch_one_by_one() const {
    for (const auto& step : steps_)
      gpu_.backend.launch(*step.kernel, step.arguments, step.workspace, gpu_.stream.get());
  }

 private:
  Gpu& gpu_;
  std::vector<std::shared_ptr<const backend::Kernel>> kernels_;
  std::deque<std::vector<Word>> arguments_;
  std::deque<std::vector<int>> after_;
  std::vector<backend::SegmentStep> steps_;
};

/// Ops from two square matrices to a third, whose values stay bounded without settling, so that a race shows.
std::vector<Op> mixing_ops(int64_t size) {
  const Operand matrix = dense(float32, {size, size});
  const auto mix = [](ProgramBuilder& builder, Inputs x) {
    return std::vector{
        apply(builder, Opcode::Cos, {apply(builder, Opcode::Add, {x[0], apply(builder, Opcode::Add, {x[1], x[1]})})})};
  };
  const auto total = [&](ProgramBuilder& builder, Inputs x) {
    return mix(builder, {apply(builder, Opcode::ReduceSum, {x[0]}), apply(builder, Opcode::ReduceMax, {x[1]})});
  };
  return {program_op(OpKind::Map, 0, {matrix, transposed(float32, matrix.shape)}, {matrix}, mix),
          program_op(OpKind::Reduce, 0b11, {matrix, matrix}, {repeated(float32, matrix.shape, 0b11)}, total),
          product_op(matrix, matrix, matrix)};
}

void check_random_plan(int64_t size, unsigned seed) {
  Gpu gpu;
  std::mt19937 random(seed);
  Floats start(size * size);
  std::ranges::generate(start, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  std::vector<backend::Prepared> kernels;
  for (const Op& op : mixing_ops(size)) kernels.push_back(gpu.prepare(op));

  std::array<Plan, 2> plans{Plan(gpu), Plan(gpu)};
  std::array<std::vector<Word>, 2> buffers;
  for (std::size_t twin = 0; twin < 2; ++twin) {
    std::vector<Word>& own = buffers.at(twin);
    for (int i = 0; i < 12; ++i) own.push_back(gpu.upload(start));
    random.seed(seed);
    for (int step = 0; step < 60; ++step) {
      std::ranges::shuffle(own, random);
      const std::size_t choice = random() % kernels.size();
      plans.at(twin).add(kernels[choice], {own[0], own[1], own[2]});
      if (choice + 1 < kernels.size()) continue;
      // A product's large values are folded back at once.
      plans.at(twin).add(kernels[0], {own[2], own[0], own[3]});
      plans.at(twin).add(kernels[0], {own[3], own[1], own[2]});
    }
  }

  const auto graph = plans[0].capture();
  for (int replay = 0; replay < 10; ++replay) graph->launch(gpu.stream.get());
  for (int replay = 0; replay < 10; ++replay) plans[1].launch_one_by_one();
  for (std::size_t i = 0; i < buffers[0].size(); ++i) {
    const Floats replayed = gpu.download<float>(buffers[0][i], start.size());
    BOOST_CHECK_MESSAGE(replayed == gpu.download<float>(buffers[1][i], start.size()),
                        "size " << size << ", seed " << seed << ", buffer " << i);
  }
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(graphs, Gpu, *needs_gpu())

BOOST_AUTO_TEST_CASE(a_replay_equals_its_launches_bit_for_bit) {
  for (const int64_t size : {8, 200, 640}) {  // The last multiplies with cuBLASLt.
    for (unsigned seed = 0; seed < 4; ++seed) check_random_plan(size, seed);
  }
}

BOOST_AUTO_TEST_CASE(a_replay_reports_a_bad_index) {
  const Operand x = dense(float32, {1});
  Plan plan(*this);
  plan.add(prepare(make_op(OpKind::Gather, {1}, {x, dense(int64, {1})}, {x})),
           {upload(Floats{1}), upload(std::vector<int64_t>{5}), upload(Floats{0})});
  const auto graph = plan.capture();
  backend.synchronize(stream.get());
  for (int replay = 0; replay < 2; ++replay) {
    graph->launch(stream.get());
    BOOST_CHECK_THROW(backend.synchronize(stream.get()), IndexError);
  }
}

BOOST_AUTO_TEST_CASE(a_plan_may_be_empty) {
  const auto graph = Plan(*this).capture();
  BOOST_CHECK_NO_THROW(graph->launch(stream.get()));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tenon::test
