// Chooses the transport, and launches each exchange on it.

#include "distributed/rank_group.hpp"

#include "core/fail.hpp"
#include "distributed/placement.hpp"

#include <tenon/detail/collective.hpp>
#include <tenon/ops/creation.hpp>

namespace tenon::detail {
namespace {

class GroupCollective final : public Collective {
 public:
  enum class Part : std::uint8_t { OnHost, StartOnDevice, FinishOnDevice };

  GroupCollective(RankGroup& group, const Exchange& exchange, Part part)
      : group_(group.shared_from_this()),
        op_(exchange.op),
        description_(part == Part::OnHost ? exchange.description : exchange.description + " through NCCL"),
        call_(exchange.call),
        part_(part) {
    call_.dtype = exchange.input.dtype();
    call_.count = exchange.input.numel();
  }

  const char* name() const noexcept override {
    constexpr std::array names{"all_reduce", "broadcast", "all_gather", "barrier"};
    return part_ == Part::FinishOnDevice ? "wait" : names[static_cast<std::size_t>(call_.kind)];
  }

  bool equals(const Collective& other) const noexcept override {
    const auto* twin = dynamic_cast<const GroupCollective*>(&other);
    return twin != nullptr && group_ == twin->group_ && part_ == twin->part_ && call_ == twin->call_ &&
           description_ == twin->description_;
  }

  void run(const void* input, void* output, backend::Stream* stream) const override {
    if (part_ == Part::FinishOnDevice) return group_->nccl->finish(*stream);
    if (part_ == Part::OnHost) {
      group_->mpi.agree(op_, description_);
      return group_->mpi.carry(call_, input, output);
    }
    try {
      // Only the hosts meet, and they run ahead of their GPUs. No NCCL kernel then waits for one that never comes.
      group_->mpi.agree(op_, description_);
      group_->nccl->start(call_, input, output, *stream);
    } catch (...) {
      group_->nccl->finish(*stream);  // The rest of a plan will not run, and earlier buffers are about to be reused.
      throw;
    }
  }

 private:
  std::shared_ptr<RankGroup> group_;
  const char* op_;
  std::string description_;
  CollectiveCall call_;
  Part part_;
};

const char* transport_name(distributed::Transport transport) {
  using enum distributed::Transport;
  if (transport == Auto) return "Auto";
  return transport == Mpi ? "Mpi" : "Nccl";
}

}  // namespace

RankGroup::RankGroup(std::span<const std::byte> mpi_comm, const distributed::CommunicatorOptions& options)
    : mpi(mpi_comm, options.timeout) {
  using distributed::Transport;
  mpi.agree("Communicator", text("Communicator with transport {} and share_cores {}", transport_name(options.transport),
                                 options.share_cores));
  if (options.share_cores) share_cores(mpi);
  device = device_of_rank(mpi, options.device);
  if (options.transport == Transport::Mpi) {
    reason = "MPI was asked for by name";
    return;
  }
  std::string refusal;
  nccl = NcclLink::connect(mpi, device, refusal);
  if (!nccl && options.transport == Transport::Nccl)
    fail<DeviceError>("Communicator: NCCL cannot be used: {}", refusal);
  reason = nccl ? text("NCCL {}, since each rank has a GPU of its own", nccl->version())
                : text("MPI, since NCCL cannot be used: {}", refusal);
}

void RankGroup::start(const Exchange& exchange) {
  using enum GroupCollective::Part;
  const Tensor& input = exchange.input;
  const Tensor& output = exchange.output;
  const bool is_on_device = nccl_carries(exchange);
  const auto collective = std::make_shared<GroupCollective>(*this, exchange, is_on_device ? StartOnDevice : OnHost);
  if (is_on_device || output.device().is_cpu()) return launch_collective(collective, input, output);

  const Tensor sent = input.cpu();
  const Tensor received = input.is_same(output) ? sent : empty_like(output, {.device = Device::cpu()});
  launch_collective(collective, sent, received);
  output.copy_(received);
}

void RankGroup::finish(const Exchange& exchange) {
  if (!nccl_carries(exchange)) return;
  // It names the tensors, so that a plan keeps their memory until here, and their readers after.
  launch_collective(std::make_shared<GroupCollective>(*this, exchange, GroupCollective::Part::FinishOnDevice),
                    exchange.input, exchange.output);
}

}  // namespace tenon::detail
