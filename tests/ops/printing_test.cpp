// Each expected text is what NumPy's `str` gives.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(printing, single_values) {
  BOOST_CHECK_EQUAL(printed(tensor(2.0)), "2.0");
  BOOST_CHECK_EQUAL(printed(tensor(-7)), "-7");
  BOOST_CHECK_EQUAL(printed(tensor(true)), "True");
  BOOST_CHECK_EQUAL(printed(zeros({2, 0})), "[]");
  BOOST_CHECK_EQUAL(printed(Tensor()), "undefined");
}

TENON_BACKEND_TEST(printing, as_many_digits_as_the_dtype_needs) {
  BOOST_CHECK_EQUAL(printed(tensor({0.1, -2.5, 30}).requires_grad_()), "[ 0.1 -2.5 30. ]");
  BOOST_CHECK_EQUAL(printed(tensor({1.0 / 3, nan, -inf})), "[0.33333334        nan       -inf]");
  BOOST_CHECK_EQUAL(printed(tensor({1.0 / 3, 2}, {float64})), "[0.33333333 2.        ]");
  BOOST_CHECK_EQUAL(printed(tensor({0.1, 1}, {float16})), "[0.1 1. ]");
  BOOST_CHECK_EQUAL(printed(tensor({1e-5, 1.25, -3e10})), "[ 1.00e-05  1.25e+00 -3.00e+10]");
  BOOST_CHECK_EQUAL(printed(tensor({true, false})), "[ True False]");
}

TENON_BACKEND_TEST(printing, nests_aligns_and_wraps) {
  BOOST_CHECK_EQUAL(printed(tensor({{1, 300}, {-20, 4}}).t()), "[[  1 -20]\n [300   4]]");
  BOOST_CHECK_EQUAL(printed(arange(8).reshape({2, 2, 2})), "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]");
  BOOST_CHECK_EQUAL(printed(arange(30)),
                    "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25 26 27 28 29]");
}

TENON_BACKEND_TEST(printing, leaves_out_the_middle_of_long_tensors) {
  BOOST_CHECK_EQUAL(printed(arange(2000)), "[   0    1    2 ... 1997 1998 1999]");
  BOOST_CHECK_EQUAL(printed(arange(2000).reshape({100, 20})),
                    "[[   0    1    2 ...   17   18   19]\n"
                    " [  20   21   22 ...   37   38   39]\n"
                    " [  40   41   42 ...   57   58   59]\n"
                    " ...\n"
                    " [1940 1941 1942 ... 1957 1958 1959]\n"
                    " [1960 1961 1962 ... 1977 1978 1979]\n"
                    " [1980 1981 1982 ... 1997 1998 1999]]");
  if (has_every_kernel()) BOOST_CHECK_LT(session.report().downloads.bytes, 1000);
}

}  // namespace
}  // namespace tenon::test
