// Many threads in the library at once, and what its own threads leave alone.

#include "tests/support/child_process.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <cblas.h>

#include <csignal>
#include <future>
#include <latch>
#include <thread>

// Not from omp.h, which only the compiler that owns it can parse.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace tenon::test {
namespace {

constexpr int thread_count = 6;

/// What `work` gives on several threads that start together, each in a session of its own.
std::vector<Array> from_threads(const Device& device, const std::function<Tensor(int)>& work) {
  std::latch ready(thread_count);
  std::vector<std::future<Array>> futures;
  for (int number = 0; number < thread_count; ++number) {
    futures.push_back(std::async(std::launch::async, [&, number] {
      ready.arrive_and_wait();
      const DeviceSession own(device, {.strict = true, .deterministic = true});
      return to_array(work(number));
    }));
  }
  std::vector<Array> results;
  for (std::future<Array>& future : futures) results.push_back(future.get());
  return results;
}

nn::Sequential small_classifier() {
  return {nn::Linear(8, 16), nn::LayerNorm(16), nn::GELU(), nn::Dropout(0.1), nn::Linear(16, 3)};
}

TENON_BACKEND_TEST(threads, infer_with_one_model) {
  const nn::Sequential model = small_classifier();
  model.eval();
  const Tensor inputs = randn({thread_count, 5, 8});
  const auto infer = [&](const Tensor& x) {
    const NoGrad no_grad;
    return softmax(model(x), 1);
  };
  const auto shared = compile(infer);
  const std::vector<Array> results = from_threads(session.device(), [&](int number) {
    const auto own = compile(infer);
    Tensor total = zeros({5, 3});
    for (int round = 0; round < 8; ++round) {
      const Tensor x = inputs[number];
      total = total + infer(x) + own(x) + shared(x) + softmax(model(x), 1).detach();
    }
    return total / 32;
  });
  for (int number = 0; number < thread_count; ++number) {
    check_close(infer(inputs[number]), results[number], within(2e-5));
  }
}

TENON_BACKEND_TEST(threads, train_separate_models) {
  const data::TensorDataset dataset({randn({48, 8}).cpu(), randint(0, 3, {48}).cpu()});
  const auto train = [&](int number) {
    manual_seed(number);
    const nn::Sequential model = small_classifier();
    const optim::AdamW optimizer(model.parameters(), {.lr = 0.01 * (number + 1)});
    const auto step = [&](const Tensor& x, const Tensor& labels) {
      optimizer.zero_grad();
      cross_entropy(model(x), labels).backward();
      clip_grad_norm_(model.parameters(), 1);
      optimizer.step();
    };
    const auto compiled = compile(step);
    const data::DataLoader loader(dataset, {.batch_size = 8, .shuffle = true, .num_workers = 2});
    for (int round = 0; round < 10; ++round) {
      const data::Batch batch = loader.next();
      number % 2 == 0 ? step(batch[0], batch[1]) : compiled(batch[0], batch[1]);
    }
    return model.parameters()[0];
  };
  const std::vector<Array> results = from_threads(session.device(), train);
  for (int number = 0; number < thread_count; ++number) {
    const DeviceSession alone(session.device(), {.deterministic = true});
    check_close(train(number), results[number], exact);
  }
}

/// A thread's backward pass then runs the pending work of whichever thread added to the gradient last.
TENON_BACKEND_TEST(threads, compiled_steps_add_to_one_gradient) {
  Tensor shared = leaf({1, 2});
  from_threads(session.device(), [&](int /*number*/) {
    const auto step = compile([&] {
      for (int pass = 0; pass < 3; ++pass) {
        sum(square(shared)).backward();
        std::this_thread::yield();
      }
    });
    for (int call = 0; call < 20; ++call) step();
    return shared;
  });
  check_values(shared.grad(), {120 * thread_count, 240 * thread_count}, exact);
}

TENON_BACKEND_TEST(threads, add_to_one_gradient) {
  Tensor shared = leaf({1, 2});
  from_threads(session.device(), [&](int /*number*/) {
    for (int pass = 0; pass < 10; ++pass) sum(square(shared)).backward();
    return shared;
  });
  check_values(shared.grad(), {20 * thread_count, 40 * thread_count}, exact);
}

TENON_BACKEND_TEST(threads, wrap_the_same_memory) {
  const DeviceBuffer<float> buffer(session.device(), std::vector<float>(8, 1));
  std::atomic<int> deletions = 0;
  const std::vector<Array> results = from_threads(session.device(), [&](int number) {
    BlobOptions options{.device = session.device()};
    if (number == 0) options.deleter = [&](void* /*data*/) { ++deletions; };
    const Tensor total = zeros({4});
    for (int round = 0; round < 200; ++round) total += from_blob(buffer.data() + (round + number) % 3, {4}, options);
    return total;
  });
  for (const Array& result : results) check_close(result, filled({4}, 200), exact);
  BOOST_CHECK_EQUAL(deletions, 200);
}

TENON_TEST(threads, take_a_plans_independent_kernels_at_once) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  const Tensor weights = ones({3, 272, 272});
  const auto step = compile([&](const Tensor& x) {
    return stack({softmax(matmul(x, weights[0]), 1), softmax(matmul(x, weights[1]), 1), matmul(x, weights[2])}).sum();
  });
  for (int call = 0; call < 3; ++call) check_values(step(ones({1, 272})), {2 + 272 * 272}, within(1e-5));
}

TENON_TEST(threads, share_the_loops_threads_while_their_count_changes) {
  const ScopedThreadCount threads(3);
  const std::vector<Array> results = from_threads(Device::cpu(), [](int number) {
    Tensor total = zeros({});
    for (int round = 0; round < 6; ++round) {
      if (number == 0) set_num_threads(1 + round);
      total = total + sum(ones({1 << 18}) * 2);
    }
    return total;
  });
  for (const Array& result : results) check_close(result, filled({}, 6 << 19), exact);
}

TENON_TEST(threads, the_hosts_thread_counts_stay) {
  omp_set_num_threads(5);
  const int blas_threads = openblas_get_num_threads();
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  const Tensor x = ones({1 << 15, 8}, {.requires_grad = true});
  compile([&] { sum(matmul(x.t(), tanh(x))).backward(); })();
  BOOST_CHECK_EQUAL(omp_get_max_threads(), 5);
  BOOST_CHECK_EQUAL(openblas_get_num_threads(), blas_threads);
}

/// In a child, which has no threads but Tenon's.
TENON_TEST(threads, signals_go_to_the_hosts_threads) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  const auto waits_for_a_signal = [] {
    const auto count_ones = [] { return sum(ones({1 << 20})).item<int>(); };
    count_ones();
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &wanted, &before);
    kill(getpid(), SIGUSR1);
    int received = 0;
    return count_ones() == 1 << 20 && sigwait(&wanted, &received) == 0 && sigismember(&before, SIGUSR1) == 0;
  };
  BOOST_CHECK_EQUAL(status_of_child(waits_for_a_signal), 0);
}

TENON_TEST(threads, a_forked_child_inherits_no_lock) {
  const DeviceSession session("cpu");
  const auto works = [] {
    const DeviceSession own("cpu");
    float value = 3;
    const Tensor x = from_blob(&value, {}, {.requires_grad = true});
    square(x).backward();
    return x.grad().item<int>() == 6;
  };
  BOOST_REQUIRE(works());
  const auto keep_busy = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) works();
  };
  const std::array<std::jthread, 2> busy{std::jthread(keep_busy), std::jthread(keep_busy)};
  for (int round = 0; round < 40; ++round) BOOST_REQUIRE_EQUAL(status_of_child(works), 0);
}

}  // namespace
}  // namespace tenon::test
