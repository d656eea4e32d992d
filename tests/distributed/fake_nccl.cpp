// Runs the NCCL path on several ranks without a GPU. This program exports the functions that the library imports,
// with the real headers' types, over the test backend: a result arrives only once something waits for its stream.

#include "tests/distributed/rank_cases.hpp"
#include "tests/support/lazy_stream.hpp"
#include "tests/support/test_backend.hpp"

#include <cuda.h>
#include <mpi.h>
#include <nccl.h>

#include <cstring>
#include <map>

namespace tenon::test {
namespace {

TestBackend* current_context = nullptr;
int reductions_started = 0;

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

MPI_Datatype mpi_type(ncclDataType_t type) {
  return std::map<ncclDataType_t, MPI_Datatype>{{ncclUint8, MPI_BYTE},
                                                {ncclInt32, MPI_INT32_T},
                                                {ncclInt64, MPI_INT64_T},
                                                {ncclFloat32, MPI_FLOAT},
                                                {ncclFloat64, MPI_DOUBLE}}
      .at(type);
}

/// `exchange` gets the host's view of the input, and room for `copies` times as much.
ncclResult_t deliver_late(const void* from, void* to, std::size_t count, ncclDataType_t type, int copies,
                          cudaStream_t stream, const std::function<void(const void*, void*, int)>& exchange) {
  if (current_context == nullptr) return ncclInvalidUsage;
  auto& queue = *reinterpret_cast<LazyQueue*>(stream);
  queue.run_until(queue.end());
  int element_bytes = 0;
  MPI_Type_size(mpi_type(type), &element_bytes);
  const auto bytes = static_cast<std::int64_t>(count) * element_bytes;
  const std::byte* input = current_context->translate(from, 0, bytes, "NCCL");
  std::vector<std::byte> result(input, input + bytes);
  result.resize(bytes * copies);
  exchange(input, result.data(), static_cast<int>(count));
  queue.push([=, backend = current_context] {
    std::memcpy(backend->translate(to, 0, std::ssize(result), "NCCL"), result.data(), result.size());
  });
  return ncclSuccess;
}

void on_fake_gpu(void (*run)(const distributed::Communicator&)) {
  run_in_session(TestDevice({.id = "cuda:0"}).device, {.strict = true}, [&](DeviceSession& session) {
    const distributed::Communicator world({.device = session.device()});
    BOOST_REQUIRE_MESSAGE(world.transport() == distributed::Transport::Nccl, world.reason());
    run(world);
  });
}

void buckets_leave_during_backward(const distributed::Communicator& world) {
  const nn::Sequential model{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, 8), nn::Tanh(), nn::Linear(8, 1)};
  const distributed::DistributedDataParallel parallel(model, world, {.bucket_cap_mb = 1e-4});
  const auto train = [&](const Tensor& x) { return parallel.backward(model(x).mean(), 2); };

  const int before = reductions_started;
  int at_first_layer = 0;
  HookHandle hook = model.parameters()[0].register_hook([&](const Tensor& gradient) {
    at_first_layer = reductions_started - before;
    return gradient;
  });
  const std::uint64_t downloads = DeviceSession::current().report().downloads.count;
  train(randn({2, 4}));
  BOOST_CHECK_GE(at_first_layer, 2);
  BOOST_CHECK_EQUAL(DeviceSession::current().report().downloads.count, downloads);
  hook.remove();

  const auto step = compile(train);
  for (int call = 0; call < 3; ++call) step(randn({2, 4}));
  const std::string plan = printed(step.plan());
  BOOST_CHECK_MESSAGE(plan.find("all_reduce") < plan.rfind("matmul") && plan.rfind("matmul") < plan.find("wait"), plan);
}

void add_fake_nccl_tests() {
  std::vector<RankCase> cases = rank_cases();
  cases.push_back({"buckets_leave_during_backward", buckets_leave_during_backward});
  for (const RankCase& each : cases) add_test(std::string("fake_nccl/") + each.name, [=] { on_fake_gpu(each.run); });
}

const bool fake_nccl_tests_added = add_tests_from(add_fake_nccl_tests);

}  // namespace
}  // namespace tenon::test

using namespace tenon::test;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuCtxPushCurrent(CUcontext context) {
  current_context = dynamic_cast<TestBackend*>(reinterpret_cast<tenon::BackendDevice*>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  current_context = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = world_rank();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  std::to_string(device).copy(id, length);
  return CUDA_SUCCESS;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id, 'a' + world_rank(), sizeof(*id));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  *comm = reinterpret_cast<ncclComm_t>(new int(ranks));
  return rank == world_rank() && id.internal[NCCL_UNIQUE_ID_BYTES - 1] == 'a' ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete reinterpret_cast<int*>(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "misuse of the fake NCCL"; }

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t /*comm*/, cudaStream_t stream) {
  ++reductions_started;
  const std::map<ncclRedOp_t, MPI_Op> ops{
      {ncclSum, MPI_SUM}, {ncclProd, MPI_PROD}, {ncclMin, MPI_MIN}, {ncclMax, MPI_MAX}};
  return deliver_late(from, to, count, type, 1, stream, [&](const void* in, void* out, int length) {
    MPI_Allreduce(in, out, length, mpi_type(type), ops.at(op), MPI_COMM_WORLD);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t /*comm*/, cudaStream_t stream) {
  return deliver_late(from, to, count, type, 1, stream, [&](const void* /*in*/, void* out, int length) {
    MPI_Bcast(out, length, mpi_type(type), root, MPI_COMM_WORLD);
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return deliver_late(from, to, count, type, *reinterpret_cast<int*>(comm), stream,
                      [&](const void* in, void* out, int length) {
                        MPI_Allgather(in, length, mpi_type(type), out, length, mpi_type(type), MPI_COMM_WORLD);
                      });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
