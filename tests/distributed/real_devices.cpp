// Runs the ranks' cases on the machine's own devices.

#include "tests/distributed/rank_cases.hpp"

namespace tenon::test {
namespace {

void add_rank_tests() {
  for (const RankCase& each : rank_cases()) {
    add_backend_test(std::string("ranks/") + each.name, [=](DeviceSession& session) {
      each.run(distributed::Communicator({.device = session.device()}));
    });
  }
}

const bool rank_tests_added = add_tests_from(add_rank_tests);

// All ranks are given the same device here.
TENON_BACKEND_TEST(ranks, nccl_needs_a_gpu_for_each_rank) {
  using enum distributed::Transport;
  const distributed::Communicator world({.device = session.device()});
  BOOST_TEST_MESSAGE(world.reason());
  const bool is_gpu = session.device().id().starts_with("cuda");
  BOOST_CHECK_MESSAGE(world.transport() == (is_gpu && world.size() == 1 ? Nccl : Mpi), world.reason());
  if (world.transport() == Nccl) return;
  TENON_CHECK_THROWS(DeviceError, distributed::Communicator({.device = session.device(), .transport = Nccl}),
                     is_gpu ? "shared with another rank" : "not a CUDA device");
}

}  // namespace
}  // namespace tenon::test
