#pragma once

// cuBLAS, loaded on first use.

#include "backends/cuda/driver.hpp"

#include <cublas_v2.h>

#define TENON_CUBLAS(function, ...) require_cublas(TENON_IMPORT(cublas(), function)(__VA_ARGS__), #function)

namespace tenon::detail::cuda {

const SharedLibrary& cublas();
/// Throws `DeviceError` unless it is a success.
void require_cublas(cublasStatus_t status, const char* function);
Owned<cublasHandle_t> create_cublas(const SharedCard& card);

}  // namespace tenon::detail::cuda
