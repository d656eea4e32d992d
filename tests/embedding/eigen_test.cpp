// Views between tensors and Eigen's matrices.

#include <tenon/eigen.hpp>

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

TENON_TEST(eigen, matrices_blocks_and_rows_become_views) {
  const DeviceSession session(Device::cpu());
  Eigen::MatrixXd matrix{{1, 2, 3}, {4, 5, 6}};
  check_values(from_eigen(matrix), {1, 2, 3, 4, 5, 6});
  BOOST_CHECK_EQUAL(from_eigen(matrix.transpose()).shape(), (Shape{3, 2}));
  check_values(from_eigen(matrix.diagonal()), {1, 5});
  from_eigen(matrix.row(1)).neg_();
  from_eigen(matrix.rightCols(2)).mul_(10);
  BOOST_CHECK(matrix == (Eigen::MatrixXd{{1, 20, 30}, {-4, -50, -60}}));
  TENON_CHECK_THROWS(ValueError, from_eigen(std::as_const(matrix)).zero_(), "read-only");
  Eigen::Array<int, 2, 2, Eigen::RowMajor> rows{{1, 2}, {3, 4}};
  check_values(from_eigen(rows), {1, 2, 3, 4});
  Eigen::MatrixXf nothing(0, 3);
  BOOST_CHECK_EQUAL(from_eigen(nothing).shape(), (Shape{0, 3}));
}

TENON_TEST(eigen, strided_tensors_become_maps) {
  const DeviceSession session(Device::cpu());
  const Tensor x = arange(6, float32).view(2, 3);
  to_eigen<float>(x.t().slice(0, 0, {}, 2)).col(1) *= -1;
  check_values(x, {0, 1, 2, -3, 4, -5});
  BOOST_CHECK(to_eigen<const float>(x.select(1, 1)) == Eigen::Vector2f(1, 4));
  BOOST_CHECK_EQUAL(to_eigen<const float>(x[0].expand({4, 3})).sum(), 12);
  TENON_CHECK_THROWS(ShapeError, to_eigen<float>(x.unsqueeze(0)), "[1, 2, 3]");
  TENON_CHECK_THROWS(DTypeError, to_eigen<double>(x), "float32");
}

}  // namespace
}  // namespace tenon::test
