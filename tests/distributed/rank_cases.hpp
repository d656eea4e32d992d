#pragma once

// The cases that every rank runs, on real devices and on a stand-in for NCCL.

#include <tenon/distributed.hpp>

#include "tests/support/test.hpp"

namespace tenon::test {

/// Runs on every rank of the job, in a session on the communicator's device.
struct RankCase {
  const char* name;
  void (*run)(const distributed::Communicator& world);
};

std::vector<RankCase> rank_cases();

}  // namespace tenon::test
