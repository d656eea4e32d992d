#pragma once

// CUDA's streams, events and mapped host memory.

#include "backends/cuda/driver.hpp"
#include "kernels/cuda/call.hpp"

#include <tenon/backend/device.hpp>

namespace tenon::detail::cuda {

/// Host memory that the card can address.
std::shared_ptr<void> allocate_mapped(const SharedCard& card, std::size_t bytes);

Owned<CUstream> create_stream_handle(const SharedCard& card);

/// Sends each launch the other way through memory than the last long one, where it can go both.
class Shuttle {
 public:
  /// Whether the next launch goes backwards.
  bool next(Course course) noexcept {
    if (course == Course::Brief) return false;
    return went_backwards_ = course == Course::Either && !went_backwards_;
  }

 private:
  bool went_backwards_ = false;
};

/// A stream, with the record in which its kernels report a bad index.
class CudaStream final : public backend::Stream {
 public:
  explicit CudaStream(SharedCard card);

  static CudaStream& of(backend::Stream* stream) noexcept { return *static_cast<CudaStream*>(stream); }

  CUstream handle() const noexcept { return host_stream_ != nullptr ? host_stream_ : handle_.get(); }
  /// Uses a stream of the host program from now on, or without one its own.
  void redirect(std::optional<void*> native);
  IndexErrorRecord* index_errors() const noexcept { return index_errors_.get(); }
  Shuttle& shuttle() noexcept { return shuttle_; }
  void synchronize();
  /// A `cublasHandle_t` for the host program's own calls.
  void* cublas_handle();

 private:
  SharedCard card_;
  Owned<CUstream> handle_;
  CUstream host_stream_ = nullptr;
  std::shared_ptr<IndexErrorRecord> index_errors_;
  std::shared_ptr<void> cublas_;
  Shuttle shuttle_;
};

class CudaEvent final : public backend::Event {
 public:
  explicit CudaEvent(SharedCard card);

  void record(backend::Stream& stream) override;
  void block(backend::Stream& stream) override;
  void synchronize() override;

 private:
  SharedCard card_;
  Owned<CUevent> handle_;
};

}  // namespace tenon::detail::cuda
