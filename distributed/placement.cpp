// Divides a machine's GPUs and cores among its ranks.

#include "distributed/placement.hpp"

#include "core/fail.hpp"

#include <tenon/session.hpp>

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace tenon::detail {
namespace {

Device open_for_rank(const std::string& name, int local_rank) {
  if ((name == "auto" || name == "cuda") && GpuContext::is_available()) {
    GpuContext::set_device(local_rank % GpuContext::device_count());
  }
  return DeviceSession(name).device();
}

}  // namespace

Device device_of_rank(MpiLink& mpi, const std::variant<std::string, Device>& wanted) {
  Device device = Device::cpu();
  std::string problem;
  try {
    const auto* name = std::get_if<std::string>(&wanted);
    device = name != nullptr ? open_for_rank(*name, mpi.local_rank()) : std::get<Device>(wanted);
  } catch (const Error& error) {
    problem = text("on rank {}, {}", mpi.rank(), error.what());
  }
  problem = mpi.first_text("Communicator", problem);
  if (!problem.empty()) fail<DeviceError>("Communicator: {}", problem);
  return device;
}

void share_cores(MpiLink& mpi) {
  cpu_set_t mine{};
  sched_getaffinity(0, sizeof(mine), &mine);
  std::string mask(sizeof(mine), '\0');
  std::memcpy(mask.data(), &mine, sizeof(mine));
  const auto overlaps = [&](const std::string& other) {
    return !std::ranges::equal(mask, other, [](char a, char b) { return (a & b) == 0; });
  };
  const auto sharers = static_cast<int>(std::ranges::count_if(mpi.local_texts("Communicator", mask), overlaps));
  if (sharers < 2) return;
  const int threads = std::clamp(Device::cpu().info().multiprocessors / sharers, 1, get_num_threads());
  set_num_threads(threads);
  if (std::getenv("OPENBLAS_NUM_THREADS") == nullptr) set_num_blas_threads(threads);
}

}  // namespace tenon::detail
