#pragma once

// What a `Communicator` points to.

#include "distributed/mpi_link.hpp"
#include "distributed/nccl_link.hpp"

namespace tenon::detail {

/// A collective over tensors. They are contiguous and on one device, and the same one unless it gathers.
struct Exchange {
  const char* op = "";
  std::string description;  ///< All that the ranks must agree on, in words for a person.
  CollectiveCall call;      ///< Its dtype and count come from `input`.
  Tensor input;
  Tensor output;
};

/// What a `Communicator` points to. Compiled plans keep it too.
class RankGroup : public std::enable_shared_from_this<RankGroup> {
 public:
  RankGroup(std::span<const std::byte> mpi_comm, const distributed::CommunicatorOptions& options);

  /// Until `finish`, nothing else may touch the tensors. Both are for `NoGrad`, and a compiled step records them.
  void start(const Exchange& exchange);
  void finish(const Exchange& exchange);
  void run(const Exchange& exchange) {
    start(exchange);
    finish(exchange);
  }

  MpiLink mpi;
  Device device = Device::cpu();
  std::unique_ptr<NcclLink> nccl;
  std::string reason;

 private:
  bool nccl_carries(const Exchange& exchange) const { return nccl && exchange.output.device() == device; }
};

}  // namespace tenon::detail
