// Strided memory of the host program: its gaps are left alone, and its matrices are read in the right order.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <Eigen/Core>
#include <gsl/util>

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(gaps, touching_one_would_crash) {
  constexpr std::int64_t rows = 3;
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  auto* memory = static_cast<std::byte*>(mmap(nullptr, 2 * rows * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const auto unmap = gsl::finally([&] { munmap(memory, 2 * rows * page); });
  for (std::int64_t row = 0; row < rows; ++row) mprotect(memory + 2 * row * page, page, PROT_READ | PROT_WRITE);
  // Each row ends where its page does.
  const Tensor x = from_blob(reinterpret_cast<float*>(memory + page) - 3, {rows, 3}, {.strides = Strides{page / 2, 1}});

  const auto write = [&] {
    x.copy_(arange(9.0).view({3, 3}));
    x += ones({3});
    matmul_out(x, x.clone(), 2 * eye(3));
    x.index_add_(0, tensor({1}), ones({1, 3}));
    x.t()[0].neg_();
  };
  const auto compiled = compile(write);
  for (int call = 0; call < 4; ++call) {
    call == 0 ? write() : compiled();
    check_values(x, {-2, 4, 6, -9, 11, 13, -14, 16, 18});
  }
}

void check_gaps_on_a_device(const TestBackendOptions& options) {
  const TestSession test({}, options);
  const auto step = compile([](const Tensor& x) { x += 1; });
  // More places than a plan captures graphs for, so that it would rather copy its argument to and fro.
  constexpr std::int64_t places = 24;
  auto buffer = DeviceBuffer<float>::zeros(test.device, places * 64);
  for (std::int64_t place = 0; place < places; ++place) {
    const Tensor x = from_blob(buffer.data() + place * 64, {3}, {.strides = Strides{2}, .device = test.device});
    test.backend->forbid_writes(buffer.data() + place * 64 + 1);
    place % 8 == 0 ? void(x += 1) : step(x);
    check_values(x, {1, 1, 1});
  }
  BOOST_CHECK_EQUAL(test.backend->counters().bad_accesses, 0);
}

TENON_TEST(gaps, a_replay_copies_none_back) { check_gaps_on_a_device({}); }
TENON_TEST(gaps, a_round_trip_through_the_cpu_copies_none_back) {
  const CapturedLog log;
  check_gaps_on_a_device({.refused = all_kinds()});
}

template <class Values>
concept MakesATensor = requires(const Values& values) { tensor(values); };

TENON_BACKEND_TEST(gaps, a_matrix_is_read_row_by_row) {
  Eigen::Matrix<float, 2, 3> matrix;
  matrix << 1, 2, 3, 4, 5, 6;
  check_values(tensor(matrix.row(0)), {1, 2, 3});
  check_values(tensor(matrix.col(1)), {2, 5});
  check_values(tensor(matrix.rightCols(2)), {2, 3, 5, 6});
  check_close(tensor(matrix, {2, 3}), arange(1.0, 7.0).view({2, 3}));
  check_values(tensor(Eigen::Map<const Eigen::Vector3f, 0, Eigen::InnerStride<2>>(matrix.data())), {1, 2, 3});

  struct OfUnknownLayout {
    using value_type = float;
    const float* data() const;
    std::size_t size() const;
  };
  static_assert(!MakesATensor<OfUnknownLayout> && MakesATensor<std::array<float, 2>> && MakesATensor<Shape>);
}

}  // namespace
}  // namespace tenon::test
