// A program of its own, because it replaces `operator new` to count its calls.

#include "tests/compiler/scenario.hpp"

#include <atomic>
#include <cstdlib>

namespace {
std::atomic<int> allocations = 0;
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace tenon::test {
namespace {

TENON_TEST(replay, allocates_nothing_on_the_cpu) {
  const DeviceSession session("cpu");
  const nn::Sequential model{nn::Linear(300, 700), nn::ReLU(), nn::Dropout(0.1), nn::Linear(700, 3)};
  const optim::AdamW optimizer(model.parameters());
  const auto step = frozen([&](const Tensor& x, const Tensor& labels, const Tensor& weight) {
    optimizer.zero_grad();
    Tensor loss = cross_entropy(model(x), labels) * weight;
    loss.backward();
    clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    return loss;
  });
  const List x{randn({32, 300}), randn({32, 300})};
  const Tensor labels = randint(0, 3, {32});
  Tensor loss;
  const auto allocations_of = [&](int calls) {
    const int before = allocations;
    for (int call = 0; call < calls; ++call) loss = step(x[call % 2], labels, 1.0 + call);
    return allocations - before;
  };
  BOOST_CHECK_GT(allocations_of(6), 0);
  const PoolStats before = Device::cpu().pool_stats();
  BOOST_CHECK_EQUAL(allocations_of(20), 0);
  const PoolStats after = Device::cpu().pool_stats();
  BOOST_CHECK_EQUAL(after.hits + after.misses, before.hits + before.misses);
}

}  // namespace
}  // namespace tenon::test
