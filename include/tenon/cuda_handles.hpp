#pragma once

// Opt-in: <tenon/tenon.hpp> does not include this. It needs no CUDA header, and agrees with them if they are there.

#include <tenon/session.hpp>

struct CUctx_st;
struct CUstream_st;
struct cublasContext;

namespace tenon::cuda {

/// Each throws `DeviceError` unless the device is a CUDA one. Tenon keeps ownership.

/// The device's primary context: a `CUcontext`.
TENON_API CUctx_st* context(const Device& device);
/// The stream of the session's work: a `CUstream` or `cudaStream_t`.
TENON_API CUstream_st* stream(const DeviceSession& session);
/// A `cublasHandle_t` bound to that stream.
TENON_API cublasContext* cublas_handle(const DeviceSession& session);

}  // namespace tenon::cuda
