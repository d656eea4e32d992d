// What the device does beside computing: errors, memory, streams and threads.

#include "backends/cuda/shared_library.hpp"
#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/backends/cuda/harness.hpp"

#include <cublas_v2.h>
#include <cuda.h>

#include <future>

namespace tenon::test {
namespace {

using Inputs = const std::vector<int>&;
using Floats = std::vector<float>;

Op increment_op(DType dtype, int64_t count) {
  const Operand x = dense(dtype, {count});
  return program_op(OpKind::Map, 0, {x}, {x}, [](ProgramBuilder& builder, Inputs in) {
    return std::vector{apply(builder, Opcode::Add, {in[0], builder.constant(1, builder.type(in[0]))})};
  });
}

void check_reports(Gpu& gpu, const std::string& message) {
  BOOST_CHECK_EXCEPTION(gpu.backend.synchronize(gpu.stream.get()), IndexError,
                        [&](const Error& error) { return error.what() == message; });
  BOOST_CHECK_NO_THROW(gpu.backend.synchronize(gpu.stream.get()));
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(device, Gpu, *needs_gpu())

BOOST_AUTO_TEST_CASE(describes_itself) {
  const DeviceInfo info = backend.info();
  BOOST_CHECK(info.id.starts_with("cuda:"));
  BOOST_CHECK_GE(info.compute_capability_major, 8);
  BOOST_CHECK_EQUAL(info.warp_size, 32);
  BOOST_CHECK_GT(info.free_memory, 0U);
  BOOST_CHECK_LT(info.free_memory, info.total_memory);
}

BOOST_AUTO_TEST_CASE(stays_usable_when_memory_runs_out) {
  BOOST_CHECK(backend.allocate(backend.info().total_memory) == nullptr);
  BOOST_CHECK(backend.allocate(SIZE_MAX) == nullptr);
  BOOST_CHECK(download<float>(upload(Floats{1, 2}), 2) == Floats({1, 2}));
}

BOOST_AUTO_TEST_CASE(a_bad_index_is_skipped_and_reported_once) {
  const Operand x = dense(float32, {3});
  const Word source = upload(Floats{1, 2, 3});
  for (const int64_t bad : {int64_t{-1}, int64_t{3}, INT64_MAX}) {
    const Word index = upload(std::vector<int64_t>{2, bad, 0});
    const std::string message = "tested_op: index " + std::to_string(bad) + " is out of range for size 3";
    for (const auto& [kind, deterministic] :
         {std::pair{OpKind::Gather, false}, {OpKind::Scatter, false}, {OpKind::Scatter, true}}) {
      Op op = make_op(kind, {3}, {x, dense(int64, {3})}, {x});
      op.deterministic = deterministic;
      const Word out = upload(Floats{0, 0, 0});
      launch(op, {source, index, out});
      Gpu other;
      BOOST_CHECK_NO_THROW(backend.synchronize(other.stream.get()));
      check_reports(*this, message);
      BOOST_CHECK(download<float>(out, 3) == Floats({3, 0, 1}));
    }
    const auto checked = [](ProgramBuilder& builder, Inputs in) {
      return std::vector{apply(builder, Opcode::CheckIndex, {in[0], builder.constant(3, int64)})};
    };
    launch(program_op(OpKind::Map, 0, {dense(int64, {3})}, {x}, checked), {index, Word::of(allocate(12))});
    check_reports(*this, message);
  }
}

BOOST_AUTO_TEST_CASE(an_event_orders_two_streams) {
  constexpr int64_t count = 1 << 24;
  constexpr int rounds = 200;
  const Word x = upload(Floats(count, 0));
  Gpu reader;
  const auto kernel = prepare(increment_op(float32, count)).kernel;
  for (int round = 0; round < rounds; ++round) backend.launch(*kernel, std::array{x, x}, nullptr, stream.get());
  const auto done = backend.create_event();
  done->record(*stream);
  done->block(*reader.stream);
  BOOST_CHECK_EQUAL(reader.download<float>(x, 1)[0], rounds);
}

BOOST_AUTO_TEST_CASE(threads_share_a_kernel) {
  constexpr int64_t size = 640;
  const Operand matrix = dense(float32, {size, size});
  Op op = product_op(matrix, matrix, matrix);
  op.inputs.push_back(repeated(float32, matrix.shape, 0b01));
  const backend::Prepared product = prepare(op);
  const Word ones = upload(Floats(size * size, 1));
  std::atomic<int> wrong = 0;
  in_parallel(20, [&](std::size_t number) {
    Gpu own;
    const auto bias = static_cast<float>(number);
    const Word out = Word::of(own.allocate(sizeof(float) * size * size));
    backend.launch(*product.kernel, std::array{ones, ones, own.upload(Floats(size, bias)), out},
                   own.allocate(product.workspace_bytes), own.stream.get());
    wrong += own.download<float>(out, size * size) == Floats(size * size, size + bias) ? 0 : 1;
  });
  BOOST_CHECK_EQUAL(wrong, 0);
}

BOOST_AUTO_TEST_CASE(positions_pass_32_bits) {
  constexpr int64_t count = (int64_t{1} << 32) + 1029;
  const Operand x = dense(uint8, {count});
  const Word memory = Word::of(allocate(count));
  const Word total = Word::of(allocate(8));
  const auto same = [](ProgramBuilder& /*builder*/, Inputs in) { return in; };
  const auto sum = [](ProgramBuilder& builder, Inputs in) {
    return std::vector{apply(builder, Opcode::ReduceSum, {in[0]})};
  };
  launch(program_op(OpKind::Map, 0, {scalar(int64, {count})}, {x}, same), {Word{2}, memory});
  launch(increment_op(uint8, count), {memory, memory});
  launch(program_op(OpKind::Reduce, 0b1, {x}, {repeated(int64, {count}, 0b1)}, sum), {memory, total});
  BOOST_CHECK_EQUAL(download<int64_t>(total, 1)[0], 3 * count);
  BOOST_CHECK_EQUAL(download<std::uint8_t>(Word{memory.integer + count - 1}, 1)[0], 3);
}

BOOST_AUTO_TEST_CASE(lives_beside_the_hosts_own_cuda_code) {
  static const detail::cuda::SharedLibrary driver("libcuda.so.1", "no driver");
  static const detail::cuda::SharedLibrary cublas("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR), "no cuBLAS");
  auto* const own_stream = static_cast<CUstream>(backend.native_handle("stream", stream.get()));
  CUcontext context = nullptr;
  BOOST_CHECK_EQUAL(TENON_IMPORT(driver, cuStreamGetCtx)(own_stream, &context), CUDA_SUCCESS);
  BOOST_CHECK_EQUAL(context, backend.native_handle("context", nullptr));

  cudaStream_t bound = nullptr;
  auto* const handle = static_cast<cublasHandle_t>(backend.native_handle("cublas", stream.get()));
  BOOST_CHECK_EQUAL(TENON_IMPORT(cublas, cublasGetStream)(handle, &bound), CUBLAS_STATUS_SUCCESS);
  BOOST_CHECK_EQUAL(bound, own_stream);
  BOOST_CHECK(backend.native_handle("opencl", stream.get()) == nullptr);

  std::async(std::launch::async, [&] {
    upload(Floats{1});
    TENON_IMPORT(driver, cuCtxGetCurrent)(&context);
  }).get();
  BOOST_CHECK(context == nullptr);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tenon::test
