#pragma once

#include <cblas.h>

#include <utility>

namespace tenon::detail::cpu {

template <class T>
inline constexpr auto gemm = std::get<sizeof(T) / 8>(std::pair(&cblas_sgemm, &cblas_dgemm));
template <class T>
inline constexpr auto gemv = std::get<sizeof(T) / 8>(std::pair(&cblas_sgemv, &cblas_dgemv));

}  // namespace tenon::detail::cpu
