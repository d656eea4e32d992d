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
#define TENON_TYPED(library, of_floats, of_doubles) \
  (std::get<sizeof(T) / 8>(std::pair(TENON_IMPORT(library, of_floats), TENON_IMPORT(library, of_doubles))))
#define TENON_SOLVER(routine, ...)                                                                              \
  require_cusolver(                                                                                             \
      TENON_TYPED(cusolver(), cusolverDnS##routine, cusolverDnD##routine)(handles_->solver.get(), __VA_ARGS__), \
      #routine)
#define TENON_BLAS(routine, ...) \
  require_cublas(TENON_TYPED(cublas(), cublasS##routine, cublasD##routine)(handles_->blas.get(), __VA_ARGS__), #routine)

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

  int wanted_work() const {
    int count = 0;
    int more = 0;
    switch (how_.routine) {
      case LinalgRoutine::Cholesky:
        TENON_SOLVER(potrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n_, nullptr, n_, &count);
        break;
      case LinalgRoutine::Lu: TENON_SOLVER(getrf_bufferSize, n_, n_, nullptr, n_, &count); break;
      case LinalgRoutine::Qr:
        TENON_SOLVER(geqrf_bufferSize, m_, n_, nullptr, m_, &count);
        TENON_SOLVER(orgqr_bufferSize, m_, width_, k_, nullptr, m_, nullptr, &more);
        break;
      case LinalgRoutine::Eigh:
        TENON_SOLVER(syevd_bufferSize, job_, CUBLAS_FILL_MODE_LOWER, n_, nullptr, n_, nullptr, &count);
        break;
      case LinalgRoutine::Svd:
        TENON_SOLVER(gesvdj_bufferSize, job_, is_full_ ? 0 : 1, n_, m_, nullptr, n_, nullptr, nullptr, n_, nullptr, m_,
                     &count, handles_->jacobi.get());
        break;
      default: count = (4 << 20) / sizeof(T);  // What cuBLAS asks for at the least.
    }
    return std::max(count, more);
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
        copy(q, a, std::size_t{1} * m_ * k_, stream);
        return TENON_SOLVER(orgqr, m_, width_, k_, q, m_, reals(2, 0, 0), work, work_count_, integers(3, 0));
      }
      case LinalgRoutine::Eigh: return diagonalise(a, reals(1, 1, n_), integers(2, 1), reals(3, 0, 0), work, stream);
      case LinalgRoutine::Svd:
        return TENON_SOLVER(gesvdj, job_, is_full_ ? 0 : 1, n_, m_, a, n_, reals(1, 1, k_),
                            reals(3, n_, is_full_ ? n_ : k_), n_, reals(4, m_, is_full_ ? m_ : k_), m_, work,
                            work_count_, integers(2, 1), handles_->jacobi.get());
      case LinalgRoutine::RowOrder: break;
    }
  }

  /// `spare` has room for a matrix.
  void diagonalise(T* a, T* values, int* status, T* spare, T* work, CUstream stream) const {
    const auto run = [&](T* into) {
      TENON_SOLVER(syevd, job_, CUBLAS_FILL_MODE_LOWER, n_, a, n_, into, work, work_count_, status);
    };
    if (job_ == CUSOLVER_EIG_MODE_NOVECTOR) return run(values);
    const int size = n_ * n_;
    copy(spare, a, size, stream);
    run(values);
    T squares = 0;
    TENON_CUBLAS(cublasSetStream, handles_->blas.get(), stream);
    TENON_BLAS(dot, size, a, 1, a, 1, &squares);
    if (std::abs(squares / n_ - 1) < 64 * std::numeric_limits<T>::epsilon()) return;
    // The vectors have lost their length: cuSOLVER's reflections underflow on a matrix such as one of ones. Adding the
    // spread of the values to the diagonal prevents that, and leaves the vectors and their order as they are.
    copy(a, spare, size, stream);
    const std::array<T, 2> signs{1, -1};
    TENON_BLAS(axpy, n_, signs.data(), values + n_ - 1, 0, a, n_ + 1);
    TENON_BLAS(axpy, n_, &signs[1], values, 0, a, n_ + 1);
    run(spare);
  }

  static void copy(T* to, const T* from, std::size_t count, CUstream stream) {
    TENON_CUDA(cuMemcpyDtoDAsync, std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from), count * sizeof(T),
               stream);
  }

  /// To cuBLAS both are their own transposes, so the triangle stands on the right, and is the other one.
  void solve(const T* a, T* x, bool upper, bool unit_diagonal) const {
    const cublasFillMode_t triangle = upper ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
    const cublasDiagType_t diagonal = unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    const T one = 1;
    if (width_ == 1)
      return TENON_BLAS(trsv, triangle, how_.transposed ? CUBLAS_OP_N : CUBLAS_OP_T, diagonal, n_, a, n_, x, 1);
    TENON_BLAS(trsm, CUBLAS_SIDE_RIGHT, triangle, how_.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, diagonal, width_, n_,
               &one, a, n_, x, width_);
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
