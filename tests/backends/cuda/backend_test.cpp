// Every case against the CPU where there is a GPU, and through NVRTC everywhere.

#define BOOST_TEST_MODULE cuda
#include "backends/cuda/nvrtc.hpp"
#include "kernels/cuda/recipe.hpp"
#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/backends/cuda/harness.hpp"
#include "tests/backends/cuda/programs.hpp"

namespace tenon::test {
namespace {

std::vector<int> square(ProgramBuilder& builder, const std::vector<int>& x) {
  return {apply(builder, Opcode::Mul, {x[0], x[0]})};
}

std::vector<int> centre(ProgramBuilder& builder, const std::vector<int>& x) {
  return {apply(builder, Opcode::Sub, {x[0], apply(builder, Opcode::ReduceSum, {x[0]})})};
}

std::string refusal(const Op& op) { return detail::cuda::Recipe(op, h100).refusal; }

}  // namespace

BOOST_AUTO_TEST_SUITE(kernels, *needs_gpu())
BOOST_AUTO_TEST_CASE(opcodes) { check_against_cpu(opcode_cases()); }
BOOST_AUTO_TEST_CASE(maps) { check_against_cpu(map_cases()); }
BOOST_AUTO_TEST_CASE(reductions) { check_against_cpu(reduction_cases()); }
BOOST_AUTO_TEST_CASE(rows) { check_against_cpu(row_cases()); }
BOOST_AUTO_TEST_CASE(large) { check_against_cpu(large_cases()); }
/// A card without clusters leaves so few rows to their decomposition.
BOOST_AUTO_TEST_CASE(clusters, *boost::unit_test::precondition([](boost::unit_test::test_unit_id /*test*/) {
                       return Gpu().backend.speeds().row_cache_bytes >= 1 << 19;
                     })) {
  check_against_cpu(cluster_cases());
}
BOOST_AUTO_TEST_CASE(batches) { check_against_cpu(batch_cases()); }
BOOST_AUTO_TEST_CASE(products) { check_against_cpu(product_cases()); }
BOOST_AUTO_TEST_CASE(indexing) { check_against_cpu(indexing_cases()); }
BOOST_AUTO_TEST_CASE(ordering) { check_against_cpu(ordering_cases()); }
BOOST_AUTO_TEST_CASE(steps) { check_against_cpu(step_cases()); }
BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(recipes)

BOOST_AUTO_TEST_CASE(every_case_compiles) {
  for (const auto family : {opcode_cases, map_cases, reduction_cases, row_cases, large_cases, batch_cases,
                            product_cases, indexing_cases, ordering_cases, step_cases}) {
    std::vector<Op> ops;
    for (const Case& tested : family()) {
      BOOST_CHECK_MESSAGE(refusal(tested.op).empty(), tested.name << ": " << refusal(tested.op));
      ops.push_back(tested.op);
    }
    // For the oldest architecture, which has the fewest instructions. The op table is compiled for a newer one.
    BOOST_CHECK_GT(compile_kernels(ops, 80), 0U);
    if (family == product_cases) std::erase_if(ops, [](const Op& op) { return op.inputs[0].dtype != float32; });
    if (family == step_cases || family == product_cases) BOOST_CHECK_GT(compile_kernels(ops, 90), 0U);
  }
}

BOOST_AUTO_TEST_CASE(rows_too_long_for_a_block_are_held_by_a_cluster) {
  std::vector<Op> ops;
  for (const Case& tested : cluster_cases()) {
    BOOST_CHECK_MESSAGE(detail::cuda::Recipe(tested.op, h100).calls.at(0).cluster_blocks > 1, tested.name);
    ops.push_back(tested.op);
  }
  BOOST_CHECK_GT(compile_kernels(ops, 90), 0U);
}

BOOST_AUTO_TEST_CASE(ops_past_32_bits_compile_with_wide_offsets) {
  const Shape shape{1 << 21, 1024};
  const Operand x = dense(float32, shape);
  std::vector<Op> ops{program_op(OpKind::Map, 0, {padded(float32, shape)}, {x}, square),
                      program_op(OpKind::Map, 0, {transposed(float32, shape)}, {x}, square),
                      reduce_op(Opcode::ReduceSum, x, 0b01), reduce_op(Opcode::ReduceSum, x, 0b10), shares_op(x, 0b10)};
  const Operand image = dense(float32, {1 << 15, 64, 32, 32});
  const Operand pooled = dense(float32, {1 << 15, 64, 16, 16});
  for (Op pool : {make_op(OpKind::MaxPool, pooled.shape, {image}, {pooled, dense(uint8, pooled.shape)}),
                  make_op(OpKind::SumPoolGradient, pooled.shape, {pooled}, {image})}) {
    pool.window.down = pool.window.along = {.size = 2, .stride = 2};
    ops.push_back(std::move(pool));
  }
  for (const Op& op : ops) {
    const std::string source = detail::cuda::Recipe(op, h100).calls.at(0).source().definition("kernel");
    BOOST_CHECK_MESSAGE(source.find(op.program ? ", i64, -1> " : ", i64> ") != std::string::npos, source);
  }
  BOOST_CHECK_GE(compile_kernels(ops, 90), ops.size());
}

BOOST_AUTO_TEST_CASE(a_new_small_size_is_no_new_kernel) {
  for (const OpKind kind : {OpKind::Map, OpKind::Rows}) {
    std::vector<Op> ops;
    for (const Shape& shape : {Shape{2, 3}, Shape{1000, 1031}, Shape{4, 1 << 18}}) {
      const Operand x = padded(float32, shape);
      ops.push_back(kind == OpKind::Map ? program_op(kind, 0, {x}, {x}, square)
                                        : program_op(kind, 0b10, {x}, {x}, centre));
    }
    BOOST_CHECK_EQUAL(kernels_of(ops).size(), 1U);
  }
}

BOOST_AUTO_TEST_CASE(large_sizes_share_a_few_kernels) {
  std::vector<Op> ops;
  // Each shorter row is unrolled, into a kernel of its own.
  for (int64_t columns = 32; columns < 100'000; columns += columns / 7 + 1) {
    const Operand x = dense(float32, {1 << 20, columns});
    ops.push_back(program_op(OpKind::Rows, 0b10, {x}, {x}, centre));
  }
  // Three for short rows. Long ones are aligned or peeled, and held by a block of either size or by a cluster.
  BOOST_CHECK_LE(kernels_of(ops).size(), 9U);
}

BOOST_AUTO_TEST_CASE(rows_are_held_only_where_they_fit) {
  const Operand x = dense(float32, {1024, 50'000});
  const Op op = program_op(OpKind::Rows, 0b10, {x}, {x}, centre);
  BOOST_CHECK_EQUAL(detail::cuda::Recipe(op, {132, 227 << 10}).calls.at(0).shared_bytes, 200'000);
  // There a block that fills its multiprocessor gives way to a cluster.
  BOOST_CHECK_EQUAL(detail::cuda::Recipe(op, h100).calls.at(0).cluster_blocks, 8);
  BOOST_CHECK_EQUAL(detail::cuda::Recipe(op, {82, 99 << 10}).calls.at(0).shared_bytes, 0);
}

BOOST_AUTO_TEST_CASE(what_is_slow_or_unknown_is_refused) {
  const Operand row = dense(float32, {1 << 24});
  BOOST_CHECK(refusal(program_op(OpKind::Rows, 0b1, {row}, {row}, centre)).find("long rows") != std::string::npos);
  const Operand tall = dense(float32, {1 << 17, 768});
  BOOST_CHECK(refusal(program_op(OpKind::Rows, 0b01, {tall}, {tall}, centre)).find("long rows") != std::string::npos);
  const Operand large = dense(float64, {4096, 4096});
  BOOST_CHECK(refusal(fused_product_op(large, large, {}, {large}, square)).find("cuBLASLt") != std::string::npos);
  const Operand integers = dense(int64, {2, 2});
  BOOST_CHECK_EQUAL(refusal(product_op(integers, integers, integers)), "no product for int64");
  BOOST_CHECK_EQUAL(refusal(make_op(OpKind{200}, {}, {}, {})), "unknown op kind 200");
}

BOOST_AUTO_TEST_CASE(a_compile_error_carries_the_log) {
  BOOST_CHECK_EXCEPTION(detail::cuda::Compiler(90).compile("int broken = ;"), DeviceError, [](const Error& error) {
    return std::string_view(error.what()).find("expected an expression") != std::string::npos;
  });
}

BOOST_AUTO_TEST_CASE(a_card_newer_than_nvrtc_gets_ptx) {
  const std::string code = detail::cuda::Compiler(990).compile("__global__ void nothing() {}");
  BOOST_CHECK(code.find(".entry") != std::string::npos);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tenon::test
