// Calls cuSOLVER's factorisations and cuBLAS's triangular solver, for one matrix after another.

#include "backends/cuda/cusolver_call.hpp"

#include "backends/cuda/cublas_handle.hpp"
#include "backends/cuda/kernel.hpp"
#include "core/fail.hpp"

#include <cusolverDn.h>

#include <bit>
#include <cmath>
#include <gsl/narrow>

#define TENON_CUSOLVER(function, ...) require_cusolver(TENON_IMPORT(cusolver(), function)(__VA_ARGS__), #function)
/// The form of a routine for the type `T`.
#define TENON_TYPED(library, prefix, routine) \
  std::get<sizeof(T) / 8>(                    \
      std::pair(TENON_IMPORT(library, prefix##S##routine), TENON_IMPORT(library, prefix##D##routine)))
#define TENON_SOLVER(routine, ...) \
  require_cusolver(TENON_TYPED(cusolver(), cusolverDn, routine)(handles_->solver.get(), __VA_ARGS__), #routine)

namespace tenon::detail::cuda {

struct SolverHandles {
  SharedCard card;
  Owned<cusolverDnHandle_t> solver;
  Owned<gesvdjInfo_t> jacobi;
  Owned<cublasHandle_t> blas;
  std::mutex mutex;  ///< A handle holds the stream of one launch.
};

namespace {

using backend::LinalgRoutine;

const SharedLibrary& cusolver() {
  static const SharedLibrary library = toolkit_library("cuSOLVER", "cusolver", CUSOLVER_VER_MAJOR);
  return library;
}

void require_cusolver(cusolverStatus_t status, const char* function) {
  if (status == CUSOLVER_STATUS_ALLOC_FAILED) fail<OutOfMemory>("cuSOLVER's {} found no memory on the card", function);
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail<DeviceError>("cuSOLVER's {} failed with status {}", function, static_cast<int>(status));
}

template <class T>
class SolverCall final : public LibraryCall {
 public:
  SolverCall(std::shared_ptr<SolverHandles> handles, const Op& op, Recipe& recipe, std::vector<Slot> slots)
      : handles_(std::move(handles)),
        how_(op),
        slots_(std::move(slots)),
        batch_(op.shape[0]),
        m_(gsl::narrow<int>(op.inputs[0].shape[1])),
        n_(gsl::narrow<int>(op.inputs[0].shape[2])),
        k_(std::min(m_, n_)),
        width_(gsl::narrow<int>(op.outputs[0].shape.back())),
        job_(op.outputs.size() > 1 ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR),
        is_full_(op.outputs.size() == 3 && how_.routine == LinalgRoutine::Svd &&
                 op.outputs[1].shape[2] + op.outputs[2].shape[1] > 2 * std::int64_t{k_}) {
    const ContextScope scope(*handles_->card);
    const std::scoped_lock lock(handles_->mutex);
    work_count_ = wanted_work();
    work_ = recipe.reserve(std::int64_t{work_count_} * std::int64_t{sizeof(T)} + work_alignment);
    workspace_bytes_ = recipe.workspace_bytes;
  }

  std::size_t workspace_bytes() const noexcept override { return workspace_bytes_; }
  bool only_enqueues() const noexcept override {
    return how_.routine != LinalgRoutine::Eigh && how_.routine != LinalgRoutine::Svd;
  }

  void launch(std::span<const backend::Word> arguments, void* workspace, CUstream stream) const override {
    const Addresses addresses{arguments, workspace};
    T* const work = std::bit_cast<T*>(round_up(addresses.value_of(work_).integer, work_alignment));
    const std::scoped_lock lock(handles_->mutex);
    if (solves()) {
      TENON_CUBLAS(cublasSetStream, handles_->blas.get(), stream);
      TENON_CUBLAS(cublasSetWorkspace, handles_->blas.get(), work, work_count_ * sizeof(T));
    } else {
      TENON_CUSOLVER(cusolverDnSetStream, handles_->solver.get(), stream);
    }
    for (std::int64_t item = 0; item < batch_; ++item) run_one(addresses, item, work, stream);
  }

 private:
  static constexpr std::int64_t work_alignment = 256;

  bool solves() const noexcept {
    return how_.routine == LinalgRoutine::TriangularSolve || how_.routine == LinalgRoutine::LuSolve;
  }

  /// Of the singular vectors along a side of that length.
  int basis_width(int side) const noexcept { return is_full_ ? side : k_; }

  int qr_work(int rows, int columns, int width) const {
    int factoring = 0;
    int multiplying = 0;
    TENON_SOLVER(geqrf_bufferSize, rows, columns, nullptr, rows, &factoring);
    TENON_SOLVER(orgqr_bufferSize, rows, width, k_, nullptr, rows, nullptr, &multiplying);
    return std::max(factoring, multiplying);
  }

  int wanted_work() const {
    int count = 0;
    switch (how_.routine) {
      case LinalgRoutine::Cholesky: TENON_SOLVER(potrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n_, nullptr, n_, &count); break;
      case LinalgRoutine::Lu: TENON_SOLVER(getrf_bufferSize, n_, n_, nullptr, n_, &count); break;
      case LinalgRoutine::Qr: return qr_work(m_, n_, width_);
      case LinalgRoutine::Eigh: TENON_SOLVER(syevd_bufferSize, job_, CUBLAS_FILL_MODE_LOWER, n_, nullptr, n_, nullptr, &count); break;
      case LinalgRoutine::Svd:
        TENON_SOLVER(gesvdj_bufferSize, job_, is_full_ ? 0 : 1, n_, m_, nullptr, n_, nullptr, nullptr, n_, nullptr, m_, &count, handles_->jacobi.get());
        return std::max({count, qr_work(m_, k_, basis_width(m_)), qr_work(n_, k_, basis_width(n_))});
      default: count = (4 << 20) / sizeof(T);  // What cuBLAS asks for at the least.
    }
    return count;
  }

  /// Waits for `count` values that lie `step` apart.
  static std::vector<T> on_host(const T* values, int count, int step, CUstream stream) {
    std::vector<T> copy(count);
    TENON_CUBLAS(cublasGetVectorAsync, count, sizeof(T), values, step, copy.data(), 1, stream);
    TENON_CUDA(cuStreamSynchronize, stream);
    return copy;
  }

  /// Jacobi's method gives a singular value near 0 a vector that is not of unit length, or not orthogonal to the others.
  /// The Q of the vectors keeps those before it, but for their signs. `spare` has room for a status and `k_` scales.
  void orthonormalise(T* vectors, int side, T* spare, T* work, CUstream stream) const {
    int* const status = reinterpret_cast<int*>(spare + k_);
    TENON_SOLVER(geqrf, side, k_, vectors, side, spare, work, work_count_, status);
    const std::vector<T> signs = on_host(vectors, k_, side + 1, stream);
    TENON_SOLVER(orgqr, side, basis_width(side), k_, vectors, side, spare, work, work_count_, status);
    const T minus_one = -1;
    TENON_CUBLAS(cublasSetStream, handles_->blas.get(), stream);
    for (std::int64_t j = 0; j < k_; ++j) {
      if (signs[j] < 0) require_cublas(TENON_TYPED(cublas(), cublas, scal)(handles_->blas.get(), side, &minus_one, vectors + j * side, 1), "scal");
    }
  }

  void run_one(const Addresses& addresses, std::int64_t item, T* work, CUstream stream) const {
    const auto reals = [&](std::size_t slot, std::int64_t rows, std::int64_t columns) {
      return addresses.value_of(slots_[slot]).template pointer<T>() + item * rows * columns;
    };
    const auto integers = [&](std::size_t slot, std::int64_t count) {
      return addresses.value_of(slots_[slot]).template pointer<int>() + item * count;
    };
    T* const a = reals(0, m_, n_);
    switch (how_.routine) {
      case LinalgRoutine::Cholesky:
        return TENON_SOLVER(potrf, CUBLAS_FILL_MODE_LOWER, n_, a, n_, work, work_count_, integers(1, 1));
      case LinalgRoutine::Lu: return TENON_SOLVER(getrf, n_, n_, a, n_, work, integers(1, n_), integers(2, 1));
      case LinalgRoutine::TriangularSolve: return solve(a, reals(1, n_, width_), how_.upper, how_.unit_diagonal);
      case LinalgRoutine::LuSolve:
        solve(a, reals(1, n_, width_), how_.transposed, !how_.transposed);
        return solve(a, reals(1, n_, width_), !how_.transposed, how_.transposed);
      case LinalgRoutine::Qr: {
        T* const q = reals(1, m_, width_);
        TENON_SOLVER(geqrf, m_, n_, a, m_, reals(2, 0, 0), work, work_count_, integers(3, 0));
        TENON_CUDA(cuMemcpyDtoDAsync, std::bit_cast<CUdeviceptr>(q), std::bit_cast<CUdeviceptr>(a), sizeof(T) * m_ * k_,
                   stream);
        return TENON_SOLVER(orgqr, m_, width_, k_, q, m_, reals(2, 0, 0), work, work_count_, integers(3, 0));
      }
      case LinalgRoutine::Eigh:
        return TENON_SOLVER(syevd, job_, CUBLAS_FILL_MODE_LOWER, n_, a, n_, reals(1, 1, n_), work, work_count_,
                            integers(2, 1));
      case LinalgRoutine::Svd: {
        T* const u = reals(3, n_, basis_width(n_));
        T* const v = reals(4, m_, basis_width(m_));
        TENON_SOLVER(gesvdj, job_, is_full_ ? 0 : 1, n_, m_, a, n_, reals(1, 1, k_), u, n_, v, m_, work, work_count_, integers(2, 1), handles_->jacobi.get());
        if (job_ == CUSOLVER_EIG_MODE_NOVECTOR) return;
        const std::vector<T> values = on_host(reals(1, 1, k_), k_, 1, stream);
        if (values.back() > std::sqrt(std::numeric_limits<T>::epsilon()) * values.front()) return;
        orthonormalise(u, n_, reals(5, 0, 0), work, stream);
        return orthonormalise(v, m_, reals(5, 0, 0), work, stream);
      }
      case LinalgRoutine::RowOrder: break;
    }
  }

  /// To cuBLAS both are their own transposes, so the triangle stands on the right, and is the other one.
  void solve(const T* a, T* x, bool upper, bool unit_diagonal) const {
    const cublasFillMode_t triangle = upper ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
    const cublasDiagType_t diagonal = unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    const T one = 1;
    cublasHandle_t blas = handles_->blas.get();
    require_cublas(width_ == 1
                       ? TENON_TYPED(cublas(), cublas, trsv)(
                             blas, triangle, how_.transposed ? CUBLAS_OP_N : CUBLAS_OP_T, diagonal, n_, a, n_, x, 1)
                       : TENON_TYPED(cublas(), cublas, trsm)(blas, CUBLAS_SIDE_RIGHT, triangle,
                                                             how_.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, diagonal,
                                                             width_, n_, &one, a, n_, x, width_),
                   "cuBLAS's triangular solver");
  }

  std::shared_ptr<SolverHandles> handles_;
  backend::LinalgAttributes how_;
  std::vector<Slot> slots_;
  std::int64_t batch_;
  int m_;
  int n_;
  int k_;
  int width_;  ///< Of the first output.
  cusolverEigMode_t job_;
  bool is_full_;
  int work_count_ = 0;
  Slot work_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::shared_ptr<SolverHandles> create_solver_handles(const SharedCard& card) {
  const ContextScope scope(*card);
  auto handles = std::make_shared<SolverHandles>();
  handles->card = card;
  cusolverDnHandle_t solver = nullptr;
  TENON_CUSOLVER(cusolverDnCreate, &solver);
  handles->solver = own(card, solver, TENON_IMPORT(cusolver(), cusolverDnDestroy));
  gesvdjInfo_t jacobi = nullptr;
  TENON_CUSOLVER(cusolverDnCreateGesvdjInfo, &jacobi);
  handles->jacobi = own(card, jacobi, TENON_IMPORT(cusolver(), cusolverDnDestroyGesvdjInfo));
  handles->blas = create_cublas(card);
  return handles;
}

std::shared_ptr<const LibraryCall> plan_with_cusolver(const std::shared_ptr<SolverHandles>& handles, const Op& op,
                                                      Recipe& recipe, std::vector<Slot> slots) {
  if (op.inputs[0].dtype == float64) return std::make_shared<SolverCall<double>>(handles, op, recipe, std::move(slots));
  return std::make_shared<SolverCall<float>>(handles, op, recipe, std::move(slots));
}

}  // namespace tenon::detail::cuda
