#pragma once

// Linear algebra over the last two axes of float32 and float64 tensors. The axes before them are a batch, and
// broadcast. A matrix that is singular, or not positive definite, is reported as a bad index is: by an `IndexError`
// with its position in the flattened batch. The `_ex` forms return a status instead.

#include <tenon/tensor.hpp>

namespace tenon::linalg {

struct Checked {
  Tensor result;  ///< Unspecified for a matrix that failed.
  Tensor info;    ///< Int32 for each matrix: 0, or the position from 1 of the pivot that failed.
};

struct CholeskyOptions {
  bool upper = false;  ///< The triangle that is read, and that of the factor.
};
TENON_API Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});
TENON_API Checked cholesky_ex(const Tensor& a, const CholeskyOptions& options = {});
/// The X in A X = B, from the Cholesky factor of A.
TENON_API Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options = {});

struct SolveOptions {
  bool left = true;  ///< If false, it solves X A = B.
};
/// The X in A X = B. `b` holds vectors if it has one axis, or the shape of `a` without its last.
TENON_API Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});
TENON_API Checked solve_ex(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

struct SolveTriangularOptions {
  bool upper = false;
  bool left = true;
  bool unitriangular = false;  ///< The diagonal is taken to be ones.
};
/// A zero on the diagonal gives infinities or NaN.
TENON_API Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options);

struct LuFactors {
  Tensor lu;      ///< U, and below its diagonal L, whose own diagonal is ones.
  Tensor pivots;  ///< Int32: the row, from 1, that each was exchanged with.
};
struct CheckedLuFactors {
  Tensor lu;
  Tensor pivots;
  Tensor info;
};
/// Of any shape, with a pivot for each element of the diagonal.
TENON_API LuFactors lu_factor(const Tensor& a);
TENON_API CheckedLuFactors lu_factor_ex(const Tensor& a);

struct LuSolveOptions {
  bool left = true;
  bool adjoint = false;  ///< It solves with the transpose of A.
};
TENON_API Tensor lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, const LuSolveOptions& options = {});

TENON_API Tensor inv(const Tensor& a);
TENON_API Checked inv_ex(const Tensor& a);

TENON_API Tensor det(const Tensor& a);
struct SignAndLog {
  Tensor sign;
  Tensor logabsdet;
};
TENON_API SignAndLog slogdet(const Tensor& a);

/// `Complete` gives a square Q, and has no derivative for a tall matrix. `R` leaves Q undefined.
enum class QrMode : std::uint8_t { Reduced, Complete, R };
struct QrFactors {
  Tensor q;
  Tensor r;
};
TENON_API QrFactors qr(const Tensor& a, QrMode mode = QrMode::Reduced);

// A matrix that is not finite gives NaN in the decompositions below. The sign of each vector is arbitrary. Where two
// values are exactly equal, a function of both the values and the vectors has a gradient of NaN.

struct EighOptions {
  bool upper = false;  ///< The triangle that is read.
};
struct Eigenpairs {
  Tensor eigenvalues;   ///< Rising.
  Tensor eigenvectors;  ///< As columns.
};
TENON_API Eigenpairs eigh(const Tensor& a, const EighOptions& options = {});
TENON_API Tensor eigvalsh(const Tensor& a, const EighOptions& options = {});

struct SvdOptions {
  bool full_matrices = true;  ///< Makes `u` and `vh` square. The vectors that this adds have no gradient.
};
struct SvdFactors {
  Tensor u;
  Tensor s;  ///< Falling.
  Tensor vh;
};
TENON_API SvdFactors svd(const Tensor& a, const SvdOptions& options = {});
TENON_API Tensor svdvals(const Tensor& a);

/// Singular values up to max(`atol`, `rtol` * the largest) count as zero.
struct RankOptions {
  double atol = 0;
  std::optional<double> rtol{};  ///< By default the dtype's epsilon times the longer side, or 0 if there is an `atol`.
};
/// Its derivatives are those at a constant rank.
TENON_API Tensor pinv(const Tensor& a, const RankOptions& options = {});
TENON_API Tensor matrix_rank(const Tensor& a, const RankOptions& options = {});

struct LeastSquares {
  Tensor solution;   ///< The one of least norm.
  Tensor residuals;  ///< The squared error of each column of B.
  Tensor rank;
  Tensor singular_values;  ///< Without a gradient.
};
/// Minimises the norm of A X - B, for any shape and rank. `b` may hold vectors, as for `solve`.
TENON_API LeastSquares lstsq(const Tensor& a, const Tensor& b, const RankOptions& options = {});

/// Waits for the device, since the number of products depends on the norm.
TENON_API Tensor matrix_exp(const Tensor& a);
/// A negative power inverts first.
TENON_API Tensor matrix_power(const Tensor& a, std::int64_t n);

/// A number, "fro" or "nuc".
struct TENON_API NormOrder {
  enum class Kind : std::uint8_t { Number, Frobenius, Nuclear };

  template <detail::Number T>
  NormOrder(T number) : value(static_cast<double>(number)) {}
  /// Throws `ValueError` for any other name.
  NormOrder(const char* name);

  Kind kind = Kind::Number;
  double value = 2;
};
/// The norms take any floating dtype, unless they need singular values.
TENON_API Tensor vector_norm(const Tensor& x, double order = 2, const Axes& axes = {},
                             const ReduceOptions& options = {});
/// The number is 1, 2 or infinity, or the negative of one, which takes the minimum in place of the maximum.
TENON_API Tensor matrix_norm(const Tensor& a, const NormOrder& order = "fro", const Axes& axes = {-2, -1},
                             const ReduceOptions& options = {});
/// `matrix_norm` over two axes, or of a matrix if there is an order but no axes; otherwise `vector_norm`.
TENON_API Tensor norm(const Tensor& x, const std::optional<NormOrder>& order = {}, const Axes& axes = {},
                      const ReduceOptions& options = {});

}  // namespace tenon::linalg
