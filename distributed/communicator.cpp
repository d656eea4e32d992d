// `Communicator`: its collectives on tensors of any dtype, layout and device.

#include "core/fail.hpp"
#include "distributed/rank_group.hpp"

#include <tenon/autograd.hpp>
#include <tenon/detail/collective.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/maps.hpp>

#include <limits>

namespace tenon::distributed {

using detail::fail;
using detail::text;
using Kind = detail::CollectiveCall::Kind;

namespace {

std::shared_ptr<detail::RankGroup> open_group(std::span<const std::byte> mpi_comm, const CommunicatorOptions& options) {
  detail::finish_pending_launches("Communicator");
  if (!(options.timeout.count() > 0)) {
    fail<ValueError>("Communicator: the timeout must be positive, not {} s", options.timeout.count());
  }
  return std::make_shared<detail::RankGroup>(mpi_comm, options);
}

void refuse_gradients(const char* op, const Tensor& x) {
  if (!x.defined()) fail<ValueError>("{}: the tensor is undefined", op);
  if (x.requires_grad() && is_grad_enabled()) {
    fail<AutogradError>("{}: gradients do not flow between ranks; use detach() or NoGrad", op);
  }
}

/// `x` itself where the ranks can write to it as it is.
Tensor in_place_buffer(const char* op, const Tensor& x, DType dtype) {
  for (std::int64_t axis = 0; axis < x.dim(); ++axis) {
    if (x.numel() == 0 || x.size(axis) == 1 || x.strides()[axis] != 0) continue;
    fail<ValueError>("{}: cannot write to a broadcast view (shape {}); clone() it first", op, x.shape());
  }
  return x.to(dtype).contiguous();
}

const char* reduction_name(ReduceOp op) {
  constexpr std::array names{"Sum", "Avg", "Product", "Min", "Max"};
  const auto number = static_cast<std::size_t>(op);
  if (number >= names.size()) fail<ValueError>("all_reduce: there is no ReduceOp {}", number);
  return names[number];
}

}  // namespace

Communicator::Communicator(const CommunicatorOptions& options) : group_(open_group({}, options)) {}

Communicator::Communicator(std::span<const std::byte> mpi_comm, const CommunicatorOptions& options)
    : group_(open_group(mpi_comm, options)) {}

int Communicator::rank() const noexcept { return group_->mpi.rank(); }
int Communicator::size() const noexcept { return group_->mpi.size(); }
int Communicator::local_rank() const noexcept { return group_->mpi.local_rank(); }
Device Communicator::device() const { return group_->device; }
Transport Communicator::transport() const noexcept { return group_->nccl ? Transport::Nccl : Transport::Mpi; }
const std::string& Communicator::reason() const noexcept { return group_->reason; }

Tensor Communicator::all_reduce(const Tensor& x, ReduceOp op) const {
  refuse_gradients("all_reduce", x);
  const bool averages = op == ReduceOp::Avg;
  if (x.is_complex()) {
    if (!averages && op != ReduceOp::Sum) fail<DTypeError>("all_reduce: {} takes only Sum and Avg", x.dtype());
    all_reduce(view_as_real(x.detach()), op);
    return x;
  }
  if (averages && !is_floating_point(x.dtype())) {
    fail<DTypeError>("all_reduce: Avg needs a floating dtype, not {}", x.dtype());
  }
  const NoGrad no_grad;
  Tensor buffer = in_place_buffer("all_reduce", x, detail::reduction_type(x.dtype()));
  // MPI and NCCL keep or drop a NaN by the order of their comparisons, so a marker for it travels beside each value.
  const bool marks_nan = (op == ReduceOp::Min || op == ReduceOp::Max) && is_floating_point(x.dtype());
  if (marks_nan) buffer = stack({buffer, isnan(buffer).to(buffer.dtype()) * (op == ReduceOp::Max ? 1 : -1)});
  group_->run({"all_reduce",
               text("all_reduce ({}) of {} {}", reduction_name(op), x.dtype(), x.shape()),
               {.kind = Kind::AllReduce, .op = averages ? ReduceOp::Sum : op},
               buffer,
               buffer});
  if (marks_nan) buffer = where(buffer[1] != 0, std::numeric_limits<double>::quiet_NaN(), buffer[0]);
  if (averages) buffer.div_(size());
  if (!buffer.is_same(x)) x.copy_(buffer);
  return x;
}

Tensor Communicator::broadcast(const Tensor& x, int src) const {
  refuse_gradients("broadcast", x);
  if (src < 0 || src >= size()) fail<ValueError>("broadcast: there is no rank {} among {}", src, size());
  const NoGrad no_grad;
  const Tensor reals = detail::real_parts(x);
  const Tensor buffer = in_place_buffer("broadcast", reals, reals.dtype());
  group_->run({"broadcast",
               text("broadcast from rank {} of {} {}", src, x.dtype(), x.shape()),
               {.kind = Kind::Broadcast, .source = src},
               buffer,
               buffer});
  if (!buffer.is_same(reals)) reals.copy_(buffer);
  return x;
}

Tensor Communicator::all_gather(const Tensor& x) const {
  refuse_gradients("all_gather", x);
  if (x.is_complex()) return view_as_complex(all_gather(view_as_real(x.detach())));
  const NoGrad no_grad;
  const Tensor mine = x.contiguous();
  Shape shape{size()};
  shape.append(x.shape());
  Tensor all = empty(shape, {.dtype = x.dtype(), .device = mine.device()});
  group_->run({"all_gather", text("all_gather of {} {}", x.dtype(), x.shape()), {.kind = Kind::AllGather}, mine, all});
  return all;
}

void Communicator::barrier() const {
  const Tensor token = empty({1}, {.dtype = uint8, .device = Device::cpu()});
  group_->run({"barrier", "barrier", {.kind = Kind::Barrier}, token, token});
  if (!detail::is_inside_frozen_step()) detail::finish_pending_launches("barrier");
}

}  // namespace tenon::distributed
