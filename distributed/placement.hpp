#pragma once

// How the ranks on one machine divide its GPUs and cores.

#include "distributed/mpi_link.hpp"

namespace tenon::detail {

/// If any rank cannot open its own, all throw `DeviceError`.
Device device_of_rank(MpiLink& mpi, const std::variant<std::string, Device>& wanted);

void share_cores(MpiLink& mpi);

}  // namespace tenon::detail
