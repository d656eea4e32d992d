// Loads NCCL, and runs collectives on a stream of their own.

#include "distributed/nccl_link.hpp"

#include "core/fail.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <gsl/util>

namespace tenon::detail {
namespace {

/// Returns a function that fills pointers from the library, which is never unloaded.
auto importer(const char* file, const char* known_symbol) {
  void* library = RTLD_DEFAULT;
  if (dlsym(library, known_symbol) == nullptr) {
    library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail<DeviceError>("{}; install it, or add it to LD_LIBRARY_PATH", dlerror());
  }
  return [=]<class Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(dlsym(library, symbol));
    if (function == nullptr) fail<DeviceError>("{} is too old: it lacks {}", file, symbol);
  };
}

NcclApi::Type nccl_type(DType dtype) {
  using enum NcclApi::Type;
  if (is_floating_point(dtype)) return dtype == float64 ? Float64 : Float32;
  return dtype == int64 ? Int64 : Int32;
}

NcclApi::Op nccl_op(distributed::ReduceOp op) {
  using enum distributed::ReduceOp;
  if (op == Min || op == Max) return op == Min ? NcclApi::Op::Min : NcclApi::Op::Max;
  return op == Product ? NcclApi::Op::Product : NcclApi::Op::Sum;
}

void check_driver(int status, const char* function) {
  if (status != 0) fail<DeviceError>("{} failed with CUDA error {}", function, status);
}

}  // namespace

NcclApi::NcclApi() {
  const auto from_driver = importer("libcuda.so.1", "cuCtxPushCurrent_v2");
  from_driver(push_context, "cuCtxPushCurrent_v2");
  from_driver(pop_context, "cuCtxPopCurrent_v2");
  from_driver(context_device, "cuCtxGetDevice");
  from_driver(bus_id, "cuDeviceGetPCIBusId");

  const auto from_nccl = importer("libnccl.so.2", "ncclCommInitRank");
  from_nccl(version, "ncclGetVersion");
  from_nccl(unique_id, "ncclGetUniqueId");
  from_nccl(init_rank, "ncclCommInitRank");
  from_nccl(destroy, "ncclCommDestroy");
  from_nccl(abort, "ncclCommAbort");
  from_nccl(all_reduce, "ncclAllReduce");
  from_nccl(broadcast, "ncclBroadcast");
  from_nccl(all_gather, "ncclAllGather");
  from_nccl(error_text, "ncclGetErrorString");
}

template <class Action>
auto NcclLink::in_context(const Action& action) const {
  check_driver(api_.push_context(context_), "cuCtxPushCurrent");
  const auto restore = gsl::finally([&] {
    NcclApi::Handle popped = nullptr;
    api_.pop_context(&popped);
  });
  return action();
}

NcclLink::NcclLink(MpiLink& mpi, const Device& device)
    : mpi_(mpi),
      device_(device),
      context_(device.backend().native_handle("context", nullptr)),
      stream_(device.backend().create_stream()),
      ready_(device.backend().create_event()),
      done_(device.backend().create_event()) {}

std::unique_ptr<NcclLink> NcclLink::connect(MpiLink& mpi, const Device& device, std::string& refusal) {
  const char* const op = "Communicator";
  // After each step the ranks compare notes, since NCCL would wait for ever for one that has given up.
  const auto all_succeed = [&](const auto& step) {
    std::string problem;
    try {
      step();
    } catch (const Error& error) {
      problem = text("on rank {}, {}", mpi.rank(), error.what());
    }
    refusal = mpi.first_text(op, problem);
    return refusal.empty();
  };

  std::unique_ptr<NcclLink> link;
  std::string card;
  const auto load = [&] {
    if (!device.id().starts_with("cuda:")) fail<DeviceError>("{} is not a CUDA device", device.id());
    link.reset(new NcclLink(mpi, device));
    card = link->card_id();
  };
  if (!all_succeed(load)) return nullptr;

  const std::vector<std::string> cards = mpi.local_texts(op, card);
  std::string unique_id;
  const auto prepare = [&] {
    if (std::ranges::count(cards, card) > 1) fail<DeviceError>("{} is shared with another rank", device.id());
    if (mpi.rank() == 0) unique_id = link->new_unique_id();
  };
  if (!all_succeed(prepare)) return nullptr;

  unique_id = mpi.first_text(op, unique_id);
  if (!all_succeed([&] { link->join(unique_id); })) return nullptr;
  link->has_all_ranks_ = true;
  return link;
}

NcclLink::~NcclLink() {
  if (comm_ == nullptr || mpi_.is_inherited() || !device_.backend().unusable_reason().empty()) return;
  try {
    device_.backend().synchronize(stream_.get());
    // An orderly end may wait for the other ranks, so it is only for when they are known to be ending too.
    const bool is_orderly = has_all_ranks_ && std::uncaught_exceptions() == 0 && mpi_.leave_together();
    in_context([&] { (is_orderly ? api_.destroy : api_.abort)(comm_); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the card has failed, or the driver shut down.
  }
}

void NcclLink::check(int status, const char* function) const {
  if (status != 0) fail<distributed::DistError>("{} failed: {}", function, api_.error_text(status));
}

/// Not the ordinal, since a launcher may show each rank another card as number 0.
std::string NcclLink::card_id() const {
  return in_context([&] {
    constexpr int length = 32;
    std::string id(length, '\0');
    int card = 0;
    check_driver(api_.context_device(&card), "cuCtxGetDevice");
    check_driver(api_.bus_id(id.data(), length, card), "cuDeviceGetPCIBusId");
    return id;
  });
}

std::string NcclLink::new_unique_id() const {
  NcclApi::UniqueId id{};
  in_context([&] { check(api_.unique_id(&id), "ncclGetUniqueId"); });
  return {id.bytes.begin(), id.bytes.end()};
}

void NcclLink::join(const std::string& unique_id) {
  NcclApi::UniqueId id{};
  unique_id.copy(id.bytes.data(), id.bytes.size());
  NcclApi::Handle comm = nullptr;
  in_context([&] { check(api_.init_rank(&comm, mpi_.size(), id, mpi_.rank()), "ncclCommInitRank"); });
  comm_ = comm;
}

std::string NcclLink::version() const {
  int code = 0;
  check(api_.version(&code), "ncclGetVersion");
  const int major = code < 10000 ? 1000 : 10000;  // The minor number has had two digits since 2.9.
  return text("{}.{}.{}", code / major, code % major / 100, code % 100);
}

void NcclLink::start(const CollectiveCall& call, const void* input, void* output, backend::Stream& stream) {
  using enum CollectiveCall::Kind;
  if (call.count == 0) return;
  ready_->record(stream);
  ready_->block(*stream_);
  void* const side = device_.backend().native_handle("stream", stream_.get());
  in_context([&] {
    constexpr NcclApi::Type raw = NcclApi::Type::Bytes;
    if (call.kind == AllReduce) {
      check(api_.all_reduce(input, output, call.count, nccl_type(call.dtype), nccl_op(call.op), comm_, side),
            "ncclAllReduce");
    } else if (call.kind == Broadcast) {
      check(api_.broadcast(input, output, call.bytes(), raw, call.source, comm_, side), "ncclBroadcast");
    } else {
      check(api_.all_gather(input, output, call.bytes(), raw, comm_, side), "ncclAllGather");
    }
  });
}

void NcclLink::finish(backend::Stream& stream) {
  done_->record(*stream_);
  done_->block(stream);
}

}  // namespace tenon::detail
