// Loads cuBLAS, and makes its handles.

#include "backends/cuda/cublas_handle.hpp"

#include "core/fail.hpp"

namespace tenon::detail::cuda {

const SharedLibrary& cublas() {
  static const SharedLibrary library = toolkit_library("cuBLAS", "cublas", CUBLAS_VER_MAJOR);
  return library;
}

void require_cublas(cublasStatus_t status, const char* function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<DeviceError>("{} failed: {}", function, TENON_IMPORT(cublas(), cublasGetStatusString)(status));
}

Owned<cublasHandle_t> create_cublas(const SharedCard& card) {
  const ContextScope scope(*card);
  cublasHandle_t created = nullptr;
  TENON_CUBLAS(cublasCreate, &created);
  return own(card, created, TENON_IMPORT(cublas(), cublasDestroy));
}

}  // namespace tenon::detail::cuda
