#pragma once

// The CPU backend, whose kernels other backends may borrow.

#include <tenon/backend/device.hpp>

namespace tenon {

/// The host: OpenBLAS for large products, and vectorised, threaded loops for the rest. `Device::cpu()` is the shared
/// one; another backend may hold its own, to run kernels on memory that the host can address.
class TENON_API CpuDevice : public BackendDevice {
 public:
  DeviceInfo info() const override;
  void* allocate(std::size_t bytes) override;
  void free(void* memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, backend::Direction direction,
            backend::Stream* stream) override;
  void synchronize(backend::Stream* stream) override;
  backend::Prepared prepare(const backend::Op& op) override;
  void launch(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace,
              backend::Stream* stream) override;
};

}  // namespace tenon
