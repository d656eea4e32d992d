// Living inside somebody else's process: threads, fork and exit.

#include "tests/support/child_process.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <cblas.h>

#include <thread>

namespace tenon::test {
namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
}

TENON_BACKEND_TEST(hosts, products_from_many_threads) {
  const Tensor a = randn({96, 200});
  const Tensor b = randn({200, 80});
  const auto compute = [&] { return to_array(softmax(matmul(a, b), 1)); };
  const Array serial = compute();
  const int blas_threads = openblas_get_num_threads();
  std::vector<Array> results(20);
  on_threads(20, [&](int number) {
    const DeviceSession own(session.device(), session.options());
    const auto active = (number % 2 == 0 ? own : session).activate();
    results[number] = compute();
  });
  for (const Array& result : results) check_close(result, serial, exact);
  BOOST_CHECK_EQUAL(openblas_get_num_threads(), blas_threads);
}

TENON_BACKEND_TEST(hosts, backward_from_many_threads) {
  const Tensor shared = leaf({1, 2});
  on_threads(8, [&](int /*number*/) {
    const DeviceSession own(session.device(), session.options());
    for (int i = 0; i < 25; ++i) sum(square(shared)).backward();
  });
  check_values(shared.grad(), {400, 800}, exact);
}

TENON_TEST(hosts, modes_belong_to_their_thread) {
  const NoGrad no_grad;
  bool enabled_elsewhere = false;
  on_threads(1, [&](int /*number*/) { enabled_elsewhere = is_grad_enabled(); });
  BOOST_CHECK(enabled_elsewhere);
  BOOST_CHECK(!is_grad_enabled());
}

TENON_TEST(hosts, thread_counts) {
  const int blas_threads = openblas_get_num_threads();
  const ScopedThreadCount threads(3);
  BOOST_CHECK_EQUAL(get_num_threads(), 3);
  BOOST_CHECK_EQUAL(openblas_get_num_threads(), blas_threads);
  set_num_blas_threads(1);
  BOOST_CHECK_EQUAL(openblas_get_num_threads(), 1);
  set_num_blas_threads(blas_threads);
  TENON_CHECK_THROWS(ValueError, set_num_threads(0), "set_num_threads", "0");
  TENON_CHECK_THROWS(ValueError, set_num_blas_threads(-1), "set_num_blas_threads", "-1");
}

TENON_TEST(hosts, fork) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(4);
  const auto threaded_sum_is_right = [] { return sum(ones({1 << 20}) * 2).item<int>() == 1 << 21; };
  BOOST_CHECK(threaded_sum_is_right());
  BOOST_CHECK_EQUAL(status_of_child(threaded_sum_is_right), 0);
  BOOST_CHECK(threaded_sum_is_right());
}

TENON_TEST(hosts, fork_while_another_thread_is_in_openblas) {
  const DeviceSession session("cpu");
  const Tensor a = ones({1536, 1536});
  const auto product_is_right = [&] { return matmul(a, a)[-1][-1].item<int>() == 1536; };
  const auto forks_meanwhile = [&] {
    std::atomic<int> products = 0;
    std::jthread other([&] {
      const DeviceSession own("cpu");
      while (products < 3) products += product_is_right() ? 1 : 100;
    });
    bool children_worked = true;
    while (products < 3) children_worked &= status_of_child([] { return true; }) == 0;
    other.join();
    return children_worked && products == 3 && status_of_child(product_is_right) == 0;
  };
  BOOST_CHECK_EQUAL(status_of_child(forks_meanwhile), 0);
}

TENON_BACKEND_TEST(hosts, a_forked_child_may_drop_a_loader_or_use_it) {
  for (const Device& device : {session.device(), Device::cpu()}) {
    const DeviceSession own(device);
    std::optional<data::DataLoader> loader(std::in_place, TensorList{arange(100, {.device = Device::cpu()})});
    std::optional iterator(loader->begin());
    const auto child = [&] {
      const bool goes_on = !device.is_cpu() || (*++*iterator)[0].item<int>() == 1;
      iterator.reset();
      loader.reset();
      return goes_on;
    };
    BOOST_CHECK_EQUAL(status_of_child(child), 0);
    check_values((*++*iterator)[0], {1});
  }
}

TENON_BACKEND_TEST(hosts, each_thread_draws_other_numbers) {
  const auto in_new_session = [&] {
    const DeviceSession own(session.device());
    return randn({4}).to_vector<double>();
  };
  const auto draw = [&](bool loads_data) {
    manual_seed(1);
    std::vector<Line> drawn{randn({4}).to_vector<double>()};
    if (loads_data) data::DataLoader({zeros({2})}, {.seed = 0}).next();
    for (int thread = 0; thread < 2; ++thread)
      on_threads(1, [&](int /*number*/) { drawn.push_back(in_new_session()); });
    BOOST_CHECK(in_new_session() == drawn[0]);
    return drawn;
  };
  const std::vector<Line> drawn = draw(false);
  BOOST_CHECK(drawn[0] != drawn[1] && drawn[1] != drawn[2] && drawn[0] != drawn[2]);
  BOOST_CHECK(draw(true) == drawn);
}

}  // namespace
}  // namespace tenon::test
