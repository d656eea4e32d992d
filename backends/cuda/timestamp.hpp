#pragma once

// The card's clock, for the profiler.

#include "backends/cuda/stream.hpp"

namespace tenon::detail::cuda {

/// An event that keeps its time, which makes it dearer than a `CudaEvent`.
class CudaTimestamp final : public backend::Timestamp {
 public:
  CudaTimestamp(SharedCard card, const CudaStream& stream) : card_(std::move(card)) {
    const ContextScope scope(*card_);
    CUevent event = nullptr;
    TENON_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
    event_ = own(card_, event, TENON_DRIVER(cuEventDestroy));
    TENON_CUDA(cuEventRecord, event, stream.handle());
  }

  double seconds_since(const Timestamp& earlier) const override {
    const ContextScope scope(*card_);
    TENON_CUDA(cuEventSynchronize, event_.get());
    if (&earlier == this) return 0;
    float milliseconds = 0;
    TENON_CUDA(cuEventElapsedTime, &milliseconds, static_cast<const CudaTimestamp&>(earlier).event_.get(),
               event_.get());
    return milliseconds * 1e-3;
  }

 private:
  SharedCard card_;
  Owned<CUevent> event_;
};

}  // namespace tenon::detail::cuda
