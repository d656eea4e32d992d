// Sums a number over the ranks, through the distributed library.
#include <tenon/distributed.hpp>
#include <tenon/tenon.hpp>

#include <iostream>

namespace tn = tenon;

int main() {
  const tn::distributed::Communicator world({.device = "cpu"});
  const tn::DeviceSession session(world.device());
  const int total = world.all_reduce(tn::full({1}, world.rank() + 1.0)).item<int>();
  if (world.rank() == 0) std::cout << world.size() << " ranks sum to " << total << '\n';
}
