// Creates, redirects and waits for CUDA streams, and throws the index errors that kernels report.

#include "backends/cuda/stream.hpp"

#include "backends/cuda/cublas_handle.hpp"
#include "core/fail.hpp"
#include "kernels/cuda/call.hpp"

#include <utility>

namespace tenon::detail::cuda {

std::shared_ptr<void> allocate_mapped(const SharedCard& card, std::size_t bytes) {
  const ContextScope scope(*card);
  void* memory = nullptr;
  TENON_CUDA(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  return own(card, memory, TENON_DRIVER(cuMemFreeHost));
}

Owned<CUstream> create_stream_handle(const SharedCard& card) {
  const ContextScope scope(*card);
  CUstream stream = nullptr;
  TENON_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(card, stream, TENON_DRIVER(cuStreamDestroy));
}

CudaStream::CudaStream(SharedCard card)
    : card_(std::move(card)),
      handle_(create_stream_handle(card_)),
      index_errors_(std::static_pointer_cast<IndexErrorRecord>(allocate_mapped(card_, sizeof(IndexErrorRecord)))) {
  *index_errors_ = {};
}

void CudaStream::redirect(std::optional<void*> native) {
  const ContextScope scope(*card_);
  CUstream wanted = nullptr;
  if (native) {
    wanted = *native != nullptr ? static_cast<CUstream>(*native) : CU_STREAM_LEGACY;
    if (wanted == CU_STREAM_PER_THREAD) {
      fail<ValueError>("cuda::set_stream: the per-thread stream is another one on each thread; create a stream");
    }
    CUcontext owner = nullptr;
    TENON_CUDA(cuStreamGetCtx, wanted, &owner);
    if (owner != card_->context()) {
      fail<ValueError>("cuda::set_stream: the stream is not of the primary context of {}", card_->facts().id);
    }
  }
  host_stream_ = wanted;
  if (cublas_) TENON_CUBLAS(cublasSetStream, static_cast<cublasHandle_t>(cublas_.get()), handle());
}

void CudaStream::synchronize() {
  if (!card_->unusable_reason().empty()) return;  // A lost context leaves nothing to wait for.
  const ContextScope scope(*card_);
  TENON_CUDA(cuStreamSynchronize, handle());
  if (index_errors_->name_and_size == 0) return;
  const IndexErrorRecord error = std::exchange(*index_errors_, {});
  fail_index(numbered_name(error.name_and_size % (i64{1} << name_bits)), error.index, error.name_and_size >> name_bits);
}

void* CudaStream::cublas_handle() {
  if (cublas_) return cublas_.get();
  const ContextScope scope(*card_);
  const Owned<cublasHandle_t> created = create_cublas(card_);
  TENON_CUBLAS(cublasSetStream, created.get(), handle());
  cublas_ = created;
  return created.get();
}

CudaEvent::CudaEvent(SharedCard card) : card_(std::move(card)) {
  const ContextScope scope(*card_);
  CUevent event = nullptr;
  TENON_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  handle_ = own(card_, event, TENON_DRIVER(cuEventDestroy));
}

void CudaEvent::record(backend::Stream& stream) {
  const ContextScope scope(*card_);
  TENON_CUDA(cuEventRecord, handle_.get(), CudaStream::of(&stream).handle());
}

void CudaEvent::block(backend::Stream& stream) {
  const ContextScope scope(*card_);
  TENON_CUDA(cuStreamWaitEvent, CudaStream::of(&stream).handle(), handle_.get(), CU_EVENT_WAIT_DEFAULT);
}

void CudaEvent::synchronize() {
  const ContextScope scope(*card_);
  TENON_CUDA(cuEventSynchronize, handle_.get());
}

}  // namespace tenon::detail::cuda
