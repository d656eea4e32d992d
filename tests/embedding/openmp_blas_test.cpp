// Tenon on the OpenMP build of OpenBLAS, which with_openmp_blas.sh chooses.

#include "tests/support/child_process.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <cblas.h>

// Not from omp.h, which only the compiler that owns it can parse.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace tenon::test {
namespace {

/// Small whole numbers keep every sum exact, however a product is divided among threads.
bool products_are_right() {
  bool are_right = true;
  for (const auto& [rows, columns] : {std::pair{301, 130}, {130, 301}, {1, 20001}, {20001, 1}}) {
    const Tensor x = randint(-2, 3, {rows, 200});
    const Tensor weight = randint(-2, 3, {columns, 200});
    const Tensor bias = arange(columns);
    const Tensor expected = matmul(x, weight.t()) + bias;
    are_right &= equal(linear(x.to(float32), weight.to(float32), bias.to(float32)).to(int64), expected);
    are_right &= equal(matmul(x.t().contiguous().t().to(float64), weight.t().to(float64)).to(int64) + bias, expected);
  }
  return are_right;
}

TENON_TEST(openmp_blas, leaves_the_hosts_count_alone_and_survives_a_fork) {
  BOOST_REQUIRE_EQUAL(openblas_get_parallel(), OPENBLAS_OPENMP);
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  omp_set_num_threads(5);
  for (const int count : {1, 3}) {
    set_num_blas_threads(count);
    BOOST_CHECK_EQUAL(system_info().blas_threads, count);
    BOOST_CHECK(products_are_right());
    BOOST_CHECK_EQUAL(omp_get_max_threads(), 5);
  }
  BOOST_CHECK_EQUAL(status_of_child(products_are_right), 0);
}

}  // namespace
}  // namespace tenon::test
