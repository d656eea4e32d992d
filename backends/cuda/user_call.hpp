#pragma once

// A user's kernel, which is enqueued and captured as a library's call is.

#include "backends/cuda/library_call.hpp"

namespace tenon::detail::cuda {

class UserCall final : public LibraryCall {
 public:
  explicit UserCall(backend::Op op) : op_(std::move(op)) {}

  void launch(std::span<const backend::Word> arguments, void* /*workspace*/, CUstream stream) const override {
    user_->cuda(op_, arguments, stream);
  }
  std::size_t workspace_bytes() const noexcept override { return 0; }

 private:
  backend::Op op_;
  std::shared_ptr<const backend::UserKernel> user_ = op_.user_kernel->shared_from_this();
};

}  // namespace tenon::detail::cuda
