// A program of its own, because it replaces `operator new`, to count what is live and to fail on demand.

#include <tenon/backend/cpu_device.hpp>
#include "backends/device_state.hpp"

#include "tests/support/test.hpp"

#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>

namespace {
std::atomic<std::int64_t> live_allocations = 0;
thread_local std::int64_t successes_left = -1;  ///< Negative unless a failure is coming.
}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* memory = successes_left-- == 0 ? nullptr : std::malloc(bytes);
  if (memory != nullptr) ++live_allocations;
  return memory;
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

namespace tenon::test {
namespace {

constexpr bool is_sanitized = TENON_SANITIZED;  // Slow, and it holds freed memory back.

bool is_thorough() { return std::getenv("TENON_TEST_THOROUGH") != nullptr; }

/// Takes the core through its queues, staging and captures. The test backend would fail in its own bookkeeping.
struct PromptDevice final : CpuDevice {
  struct Passed final : backend::Event {
    void record(backend::Stream& /*stream*/) override {}
    void block(backend::Stream& /*stream*/) override {}
    void synchronize() override {}
  };
  struct Launches final : backend::Segment {
    void launch(backend::Stream* /*stream*/) override {
      for (const std::function<void()>& step : steps) step();
    }
    std::vector<std::function<void()>> steps;
  };

  std::unique_ptr<backend::Stream> create_stream() override { return std::make_unique<backend::Stream>(); }
  std::unique_ptr<backend::Event> create_event() override { return std::make_unique<Passed>(); }
  std::unique_ptr<backend::Segment> capture(std::span<const backend::SegmentStep> steps,
                                            backend::Stream* stream) override {
    auto segment = std::make_unique<Launches>();
    for (const backend::SegmentStep& step : steps) {
      segment->steps.emplace_back([=, this, words = std::vector(step.arguments.begin(), step.arguments.end())] {
        launch(*step.kernel, words, step.workspace, stream);
      });
    }
    return segment;
  }
};

enum class Mode : std::uint8_t { Eager, Traced, Frozen };

/// Forward, backward, clipping and an update, on a batch in the host program's memory.
class Training : detail::Scope {
 public:
  Training(const Device& device, Mode mode) : session_(device), mode_(mode) {}

  Tensor step() {
    const Tensor x = from_blob(batch_.data(), {2, 2});
    return mode_ != Mode::Eager ? compiled_(x) : train(x);
  }

  /// A step that failed may have got past its update.
  void start_over() const {
    const NoGrad no_grad;
    for (const Tensor& parameter : optimizer_.parameters()) {
      if (parameter.grad().defined()) parameter.grad().to_vector<float>();  // Throws if it was left without values.
      parameter.copy_(linspace(-1, 1, parameter.numel()).view(parameter.shape()));
    }
    optimizer_.reset();
  }

 private:
  Tensor train(const Tensor& x) const {
    optimizer_.zero_grad();
    Tensor loss = cross_entropy(tanh(layer_(x)), labels_);
    loss.backward();
    clip_grad_norm_(optimizer_.parameters(), 1);
    optimizer_.step();
    return loss.detach();
  }

  DeviceSession session_;
  Mode mode_;
  std::array<float, 4> batch_{1, 2, -1, 0.5};
  Tensor labels_ = tensor({2, 0});
  nn::Linear layer_{2, 3};
  optim::AdamW optimizer_{layer_.parameters(), {.lr = 0.1}};
  Compiled<std::function<Tensor(const Tensor&)>> compiled_{[this](const Tensor& x) { return train(x); },
                                                           {.freeze = mode_ == Mode::Frozen}};
};

enum class Failing : std::uint8_t { OperatorNew, Pool };

struct Outcome {
  bool was_reached = false;
  float later_loss = 0;
};

/// In a new session, fails allocation number `allocation` of call number `call`, and trains on.
Outcome survive(const Device& device, Mode mode, Failing failing, int call, std::int64_t allocation) {
  Training training(device, mode);
  for (int earlier = 0; earlier < call; ++earlier) training.step();
  detail::Pool& pool = device.state().pool();
  Outcome outcome;
  try {
    if (failing == Failing::Pool) pool.fail_after(allocation);
    if (failing == Failing::OperatorNew) successes_left = allocation;
    training.step();
    outcome.was_reached = failing == Failing::OperatorNew && successes_left < 0;  // A sort does without its buffer.
  } catch (const std::bad_alloc&) {
    outcome.was_reached = true;
  } catch (const OutOfMemory&) {
    outcome.was_reached = true;
  }
  successes_left = -1;
  outcome.was_reached |= pool.fail_after(std::nullopt);  // A compiled step may get by without its plan.
  training.start_over();
  training.step();
  outcome.later_loss = training.step().item<float>();
  return outcome;
}

void fail_each_allocation(const Device& device, Mode mode, Failing failing) {
  const std::size_t pool_bytes = device.pool_stats().allocated_bytes;
  const float expected = survive(device, mode, failing, 0, INT64_MAX).later_loss;
  // A frozen step records twice, then captures, then only launches.
  for (int call = 0; call < (mode != Mode::Eager ? 4 : 2); ++call) {
    const bool is_long = failing == Failing::OperatorNew && (call == 0 || (mode != Mode::Eager && call == 1));
    const std::int64_t stride = is_long && !is_thorough() ? 29 : 1;
    std::int64_t allocation = 0;
    for (bool was_reached = true; was_reached; allocation += stride) {
      BOOST_TEST_CONTEXT("allocation " << allocation << " of call " << call) {
        // What the process caches grows now and then, and a leak every time.
        std::int64_t growth = 1;
        for (int attempt = 0; attempt < 4 && growth > 0; ++attempt) {
          const std::int64_t before = live_allocations;
          const Outcome outcome = survive(device, mode, failing, call, allocation);
          growth = live_allocations - before;
          was_reached = outcome.was_reached;
          BOOST_REQUIRE_EQUAL(outcome.later_loss, expected);
        }
        BOOST_REQUIRE_LE(growth, 0);
        BOOST_REQUIRE_EQUAL(device.pool_stats().allocated_bytes, pool_bytes);
      }
    }
    BOOST_TEST_MESSAGE("call " << call << ": about " << allocation - stride << " allocations");
    if (call == 0) BOOST_CHECK_GT(allocation, stride);
  }
}

Device prompt_device() { return Device(std::make_shared<PromptDevice>()); }

TENON_BACKEND_TEST(pool_failures, eager) { fail_each_allocation(session.device(), Mode::Eager, Failing::Pool); }
TENON_BACKEND_TEST(pool_failures, compiled) { fail_each_allocation(session.device(), Mode::Traced, Failing::Pool); }
TENON_BACKEND_TEST(pool_failures, frozen) { fail_each_allocation(session.device(), Mode::Frozen, Failing::Pool); }
TENON_TEST(host_failures, eager) { fail_each_allocation(Device::cpu(), Mode::Eager, Failing::OperatorNew); }
TENON_TEST(host_failures, compiled) { fail_each_allocation(Device::cpu(), Mode::Traced, Failing::OperatorNew); }
TENON_TEST(host_failures, frozen) { fail_each_allocation(Device::cpu(), Mode::Frozen, Failing::OperatorNew); }
TENON_TEST(host_failures, eager_with_streams) {
  fail_each_allocation(prompt_device(), Mode::Eager, Failing::OperatorNew);
}
TENON_TEST(host_failures, compiled_with_streams) {
  fail_each_allocation(prompt_device(), Mode::Traced, Failing::OperatorNew);
}
TENON_TEST(host_failures, frozen_with_streams) {
  fail_each_allocation(prompt_device(), Mode::Frozen, Failing::OperatorNew);
}

TENON_TEST(host_failures, a_loader_goes_on_with_the_same_batch) {
  const DeviceSession session("cpu");
  const data::DataLoader loader(data::TensorDataset({arange(1000)}), {.batch_size = 1});
  int failures = 0;
  for (int expected = 0; expected < 200; ++expected) {
    data::Batch batch;
    for (std::int64_t allocation = 0; batch.empty(); ++allocation) {
      try {
        successes_left = allocation;
        batch = loader.next();
      } catch (const std::bad_alloc&) {
        ++failures;
      }
      successes_left = -1;
    }
    BOOST_REQUIRE_EQUAL(batch[0].item<int>(), expected);
  }
  BOOST_CHECK_GT(failures, 200);
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

/// Without TENON_TEST_THOROUGH, only the frozen steps on the CPU are quick enough for a million.
void check_memory_stays_flat(const Device& device, Mode mode) {
  const bool is_quick = mode == Mode::Frozen && device.is_cpu() && !is_sanitized;
  const int steps = is_quick || is_thorough() ? 1'000'000 : 2'000;
  Training training(device, mode);
  const auto use_after = [&](int count) {
    for (int step = 1; step < count; ++step) training.step();
    BOOST_CHECK(std::isfinite(training.step().item<float>()));
    const PoolStats stats = device.pool_stats();
    // The pool's records of its blocks come and go as those split and merge.
    const auto blocks = static_cast<std::int64_t>(stats.allocated_blocks + stats.cached_blocks);
    return std::array<std::int64_t, 3>{live_allocations - 2 * blocks, static_cast<std::int64_t>(stats.allocated_bytes),
                                       static_cast<std::int64_t>(stats.reserved_bytes)};
  };
  // Long enough to have touched all the pinned memory that uploads take in turn.
  const auto warm = use_after(steps / 10);
  const std::int64_t resident = resident_bytes();
  const std::size_t free_before = device.info().free_memory;
  const auto last = use_after(steps);
  const std::int64_t growth = resident_bytes() - resident;
  BOOST_TEST(last == warm, boost::test_tools::per_element());
  // This sees the libraries and the driver too: under a byte for each step.
  if (steps == 1'000'000 && !is_sanitized) BOOST_CHECK_LT(growth, steps);
  BOOST_TEST_MESSAGE(steps << " steps: resident memory grew by " << growth << " bytes; free memory of " << device.id()
                           << " went from " << free_before << " to " << device.info().free_memory);
}

const std::array long_runs{
    add_test("long_runs/eager/cpu", [] { check_memory_stays_flat(Device::cpu(), Mode::Eager); }),
    add_test("long_runs/eager/streams", [] { check_memory_stays_flat(prompt_device(), Mode::Eager); }),
    add_test("long_runs/eager/cuda", [] { check_memory_stays_flat(Device("cuda"), Mode::Eager); }),
    add_test("long_runs/compiled/cpu", [] { check_memory_stays_flat(Device::cpu(), Mode::Traced); }),
    add_test("long_runs/frozen/cpu", [] { check_memory_stays_flat(Device::cpu(), Mode::Frozen); }),
    add_test("long_runs/compiled/streams", [] { check_memory_stays_flat(prompt_device(), Mode::Traced); }),
    add_test("long_runs/frozen/streams", [] { check_memory_stays_flat(prompt_device(), Mode::Frozen); }),
    add_test("long_runs/compiled/cuda", [] { check_memory_stays_flat(Device("cuda"), Mode::Traced); }),
    add_test("long_runs/frozen/cuda", [] { check_memory_stays_flat(Device("cuda"), Mode::Frozen); }),
};

/// Each allocation of a step fails in turn. `fail_after` arms the failure, or with -1 disarms it.
void check_steps_are_whole(const Device& device, const SessionOptions& options, bool compiles,
                           const std::function<void(std::int64_t)>& fail_after) {
  int failures = 0;
  for (bool has_failed = true; has_failed; failures += has_failed ? 1 : 0) {
    const DeviceSession session(device, options);
    const TensorList weights{leaf({1, 2}), leaf({3}).to(float32).detach(), leaf({4, 5, 6})};
    const optim::AdamW optimizer({{.params = {weights[0], weights[1]}}, {.params = {weights[2]}}}, {.lr = 0.5});
    for (const Tensor& weight : weights) weight.set_grad(ones_like(weight));
    const auto compiled = compile([&] { optimizer.step(); });
    has_failed = false;
    try {
      // Planning allocates thousands of times.
      fail_after(compiles ? std::int64_t{7} * failures : failures);
      compiles ? compiled() : optimizer.step();
    } catch (const std::bad_alloc&) {
      has_failed = true;
    } catch (const OutOfMemory&) {
      has_failed = true;
    }
    fail_after(-1);
    const std::int64_t steps = optimizer.step_count();
    BOOST_REQUIRE(has_failed ? steps == 0 || compiles : steps == 1);
    const double shrink = steps == 1 ? 0.995 : 1;
    check_close(cat(weights), arange(1, 7, 1, {float64}) * shrink - 0.5 * static_cast<double>(steps), within(1e-6));
    for (const auto& [name, values] : optimizer.state_dict()) {
      if (name.starts_with("state.")) BOOST_REQUIRE_EQUAL(any(values).item<int>(), steps);
    }
  }
  BOOST_CHECK_GT(failures, 0);
}

TENON_BACKEND_TEST(pool_failures, an_optimizer_moves_all_parameters_or_none) {
  for (const bool on_cpu : {false, true}) {
    for (const Device& failing : {session.device(), Device::cpu()}) {
      if (!on_cpu && failing != session.device()) continue;
      check_steps_are_whole(session.device(), {.optimizer_on_cpu = on_cpu}, false, [&](std::int64_t successes) {
        failing.state().pool().fail_after(successes < 0 ? std::nullopt : std::optional(successes));
      });
    }
  }
}

TENON_TEST(host_failures, an_optimizer_moves_all_parameters_or_none) {
  for (const bool compiles : {false, true}) {
    check_steps_are_whole(Device::cpu(), {}, compiles, [](std::int64_t successes) { successes_left = successes; });
  }
}

}  // namespace
}  // namespace tenon::test
