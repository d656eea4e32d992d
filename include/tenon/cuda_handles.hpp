#pragma once

// Opt-in: <tenon/tenon.hpp> does not include this. It needs no CUDA header, and agrees with them if they are there.

#include <tenon/session.hpp>

struct CUctx_st;
struct CUstream_st;
struct cublasContext;

namespace tenon::cuda {

/// CUDA's handles, which Tenon keeps ownership of. Asking any other device for one is a `DeviceError`.

/// The device's primary context: a `CUcontext`.
TENON_API CUctx_st* context(const Device& device);
/// The stream of the session's work: a `CUstream` or `cudaStream_t`.
TENON_API CUstream_st* stream(const DeviceSession& session);
/// A `cublasHandle_t` bound to that stream.
TENON_API cublasContext* cublas_handle(const DeviceSession& session);

/// Puts the session's later work on a stream of the host program, after its earlier work and without waiting. Null is
/// the legacy default stream. The stream must last until `reset_stream`, or until the session's last handle has gone.
/// Throws `ValueError` for the per-thread stream, or one of another context, and `CompileError` inside a frozen step.
TENON_API void set_stream(const DeviceSession& session, CUstream_st* stream);
/// Goes back to the session's own stream.
TENON_API void reset_stream(const DeviceSession& session);

}  // namespace tenon::cuda
