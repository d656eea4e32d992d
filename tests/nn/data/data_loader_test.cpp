// The loader's order, epochs, workers and state.

#include "tests/io/file_support.hpp"
#include "tests/support/test_backend.hpp"

#include <algorithm>
#include <numeric>
#include <semaphore>
#include <set>
#include <thread>

namespace tenon::test {
namespace {

using data::Batch;
using data::DataLoader;

template <class Get>
struct ComputedDataset {
  std::size_t size() const { return count; }

  std::size_t count;
  Get get;
};
template <class Get>
ComputedDataset(int64_t, Get) -> ComputedDataset<Get>;

Tensor host_numbers(int64_t count) { return arange(count, {.device = Device::cpu()}); }

void append_values(Line& seen, const Batch& batch) {
  for (const Tensor& field : batch) std::ranges::copy(field.to_vector<double>(), std::back_inserter(seen));
}

Line rest_of_epoch(const DataLoader& loader) {
  Line seen;
  for (const Batch& batch : loader) append_values(seen, batch);
  return seen;
}

Line next_batches(const DataLoader& loader, int count) {
  Line seen;
  for (int i = 0; i < count; ++i) append_values(seen, loader.next());
  return seen;
}

/// Each sample is its index plus noise below 1.
DataLoader noisy_loader(const data::DataLoaderOptions& options) {
  return DataLoader(ComputedDataset{10, [](int64_t index) { return rand({}, {.dtype = float64}) + index; }}, options);
}

TENON_BACKEND_TEST(data_loader, batches_keep_rows_together_and_arrive_on_the_device) {
  for (const Device& home : {Device::cpu(), session.device()}) {
    const Tensor inputs = randn({3, 7}, {.device = home, .requires_grad = true}).t();
    for (const int workers : {0, 2}) {
      const DataLoader loader({inputs, host_numbers(7)}, {.batch_size = 3, .shuffle = true, .num_workers = workers});
      Shape sizes;
      for (const Batch& batch : loader) {
        sizes.push_back(batch[0].size(0));
        BOOST_CHECK(batch[0].device() == session.device() && batch[1].device() == session.device());
        BOOST_CHECK(!batch[0].requires_grad());
        check_identical(batch[0], inputs[batch[1]]);
      }
      BOOST_CHECK_EQUAL(sizes, (Shape{3, 3, 1}));
      BOOST_CHECK(loader.size() == 3 && loader.epoch() == 1 && loader.position() == 0);
    }
    BOOST_CHECK(DataLoader({inputs}, {.device = Device::cpu()}).next()[0].device().is_cpu());
  }
}

TENON_BACKEND_TEST(data_loader, in_order_and_without_the_short_batch) {
  const DataLoader loader({host_numbers(5)}, {.batch_size = 2, .drop_last = true});
  BOOST_CHECK_EQUAL(loader.size(), 2);
  BOOST_CHECK((rest_of_epoch(loader) == Line{0, 1, 2, 3}));
  BOOST_CHECK((next_batches(loader, 3) == Line{0, 1, 2, 3, 0, 1}));
  BOOST_CHECK(loader.epoch() == 2 && loader.position() == 2);
  BOOST_CHECK((rest_of_epoch(loader) == Line{2, 3}));
  BOOST_CHECK((rest_of_epoch(DataLoader({host_numbers(2)}, {.batch_size = INT64_MAX})) == Line{0, 1}));
}

TENON_BACKEND_TEST(data_loader, each_loop_has_a_whole_epoch_of_its_own) {
  const Line whole{0, 1, 2, 3};
  for (const int workers : {0, 2}) {
    const DataLoader loader({host_numbers(4)}, {.num_workers = workers});
    for (const Batch& batch : loader) {
      check_values(batch[0], {0});
      break;
    }
    BOOST_CHECK(loader.epoch() == 1 && loader.position() == 0);
    BOOST_CHECK(rest_of_epoch(loader) == whole);

    auto kept = loader.begin();
    Line outer;
    for (const Batch& batch : loader) {
      BOOST_CHECK(loader.epoch() == 3 && loader.position() == std::ssize(outer) + 1);
      append_values(outer, batch);
      BOOST_CHECK(rest_of_epoch(loader) == whole);
    }
    BOOST_CHECK(outer == whole && loader.epoch() == 8);
    check_values((*++kept)[0], {1});
  }
}

TENON_BACKEND_TEST(data_loader, a_dataset_may_change_between_epochs) {
  struct Shared {
    std::size_t size() const { return values->size(); }
    Tensor get(int64_t index) const { return tensor(values->at(index)); }
    const Line* values;
  };
  Line values{1, 2, 3};
  const Tensor filled = host_numbers(3);
  const DataLoader own(Shared{&values});
  const DataLoader of_tensors({filled});
  for (int epoch = 0; epoch < 20; ++epoch) {
    const bool is_stepped = epoch % 3 == 2;
    BOOST_CHECK((is_stepped ? next_batches(own, static_cast<int>(own.size())) : rest_of_epoch(own)) == values);
    BOOST_CHECK((is_stepped ? next_batches(of_tensors, 3) : rest_of_epoch(of_tensors)) == filled.to_vector<double>());
    if (epoch % 3 == 0) BOOST_CHECK(own.begin() != own.end() && of_tensors.begin() != of_tensors.end());
    values.assign(epoch + 1, epoch);
    filled += 10;
  }
}

TENON_BACKEND_TEST(data_loader, each_epoch_is_a_new_permutation) {
  for (const int64_t size : {1, 2, 255, 256, 257, 1025}) {
    const DataLoader loader({host_numbers(size)}, {.batch_size = 100, .shuffle = true, .seed = 3});
    const Line sorted = host_numbers(size).to_vector<double>();
    const Line first = rest_of_epoch(loader);
    const Line second = rest_of_epoch(loader);
    BOOST_CHECK(std::ranges::is_permutation(first, sorted) && std::ranges::is_permutation(second, sorted));
    if (size > 2) BOOST_CHECK(first != sorted && first != second);
    loader.set_epoch(0);
    BOOST_CHECK(rest_of_epoch(loader) == first);
  }
}

TENON_TEST(data_loader, every_order_is_as_likely) {
  const DeviceSession session("cpu");
  const DataLoader loader({arange(4)}, {.batch_size = 4, .shuffle = true, .seed = 0, .num_workers = 0});
  std::map<Line, double> counts;
  for (int epoch = 0; epoch < 24 * 200; ++epoch) ++counts[rest_of_epoch(loader)];
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - 200) * (count - 200) / 200;
  BOOST_CHECK_EQUAL(counts.size(), 24);
  BOOST_CHECK_LT(chi_square, 49.7);  // The 99.9th percentile for 23 degrees of freedom.
}

TENON_BACKEND_TEST(data_loader, shuffles_more_samples_than_memory_holds) {
  const int64_t size = int64_t{1} << 50;
  const DataLoader loader(ComputedDataset{size, [](int64_t index) { return tensor(index); }},
                          {.batch_size = 400, .shuffle = true, .seed = 1});
  check_near(average(next_batches(loader, 1)), size / 2.0, 0.1);
}

TENON_BACKEND_TEST(data_loader, the_seed_alone_decides_order_and_noise) {
  const auto batches = [](std::optional<std::uint64_t> seed, int workers) {
    return next_batches(noisy_loader({.batch_size = 4, .shuffle = true, .seed = seed, .num_workers = workers}), 7);
  };
  const Line expected = batches(5, 0);
  BOOST_CHECK(batches(5, 1) == expected && batches(5, 3) == expected && batches(6, 1) != expected);
  std::set<double> noises;
  for (const double value : expected) noises.insert(std::round(std::fmod(value, 1) * 1e9));
  BOOST_CHECK_EQUAL(noises.size(), expected.size());

  // The session's own generator has not moved, and gives the seed where there is none.
  const Tensor drawn = rand({2});
  manual_seed(1);
  check_identical(rand({2}), drawn);
  const Line unseeded = batches({}, 1);
  BOOST_CHECK(batches({}, 1) != unseeded);
  manual_seed(1);
  rand({2});
  BOOST_CHECK(batches({}, 1) == unseeded);
}

TENON_BACKEND_TEST(data_loader, goes_on_from_any_saved_position) {
  const DataLoader unbroken = noisy_loader({.batch_size = 4, .shuffle = true, .seed = UINT64_MAX, .num_workers = 2});
  const DataLoader resumed = noisy_loader({.batch_size = 4, .shuffle = true, .seed = 2});
  for (int round = 0; round < 4; ++round) {
    resumed.next();  // What it has loaded ahead must be dropped.
    resumed.load_state_dict(unbroken.state_dict());
    BOOST_CHECK(next_batches(resumed, 4) == next_batches(unbroken, 4));
  }
  const DataLoader other({host_numbers(9)});
  TENON_CHECK_THROWS(ValueError, other.load_state_dict(unbroken.state_dict()), "10 samples", "has 9");
  TENON_CHECK_THROWS(ValueError, other.load_state_dict({}), "missing", "seed");
  StateDict damaged = other.state_dict();
  damaged["position"] = tensor(10);
  TENON_CHECK_THROWS(ValueError, other.load_state_dict(damaged), "no position 10");
  BOOST_CHECK_EQUAL(other.position(), 0);
}

TENON_BACKEND_TEST(data_loader, another_batch_size_goes_on_with_the_same_samples) {
  const DataLoader before({host_numbers(20)}, {.batch_size = 3, .shuffle = true});
  const DataLoader after({host_numbers(20)}, {.batch_size = 7, .shuffle = true});
  before.next();
  after.load_state_dict(before.state_dict());
  BOOST_CHECK(rest_of_epoch(after) == rest_of_epoch(before));
}

TENON_BACKEND_TEST(data_loader, an_exception_comes_with_the_turn_of_its_batch) {
  const auto get = [](int64_t index) {
    if (index == 3) throw std::out_of_range("no such image");
    return std::vector{tensor(index), tensor(-index)};
  };
  for (const int workers : {0, 1, 3}) {
    const DataLoader loader(ComputedDataset{6, get}, {.batch_size = 2, .num_workers = workers});
    BOOST_CHECK((next_batches(loader, 1) == Line{0, 1, 0, -1}));
    TENON_CHECK_THROWS(std::out_of_range, loader.next(), "no such image");
    BOOST_CHECK((rest_of_epoch(loader) == Line{4, 5, -4, -5}));
  }
}

TENON_TEST(data_loader, loads_and_uploads_ahead_but_only_so_far) {
  const TestSession test;
  std::counting_semaphore<> started(0);
  const auto get = [&, caller = std::this_thread::get_id()](int64_t index) {
    started.release();
    return tensor(std::this_thread::get_id() == caller ? -1 : index);
  };
  {
    const DataLoader loader(ComputedDataset{100, get}, {.seed = 0, .prefetch_factor = 3});
    check_values(loader.next()[0], {0});
    for (int batch = 0; batch < 4; ++batch) BOOST_REQUIRE(started.try_acquire_for(std::chrono::seconds(60)));
    BOOST_CHECK(!started.try_acquire_for(std::chrono::milliseconds(20)));
  }
  BOOST_CHECK_EQUAL(test.session.report().uploads.count, 4);
}

TENON_BACKEND_TEST(data_loader, a_dataset_may_make_whole_batches) {
  struct Padded {
    int size() const { return 4; }
    Tensor get_batch(std::span<const int64_t> indices) const {
      return arange(indices.back() + 1).unsqueeze(1).expand({-1, indices.size()}).t();
    }
  };
  const DataLoader loader(Padded(), {.batch_size = 2});
  BOOST_CHECK((rest_of_epoch(loader) == Line{0, 1, 0, 1, 0, 1, 2, 3, 0, 1, 2, 3}));
  BOOST_CHECK(loader.next()[0].is_contiguous());
}

TENON_BACKEND_TEST(data_loader, mistakes) {
  const Tensor x = host_numbers(3);
  TENON_CHECK_THROWS(ShapeError, DataLoader({x, zeros({4, 3})}), "[3]", "[4, 3]");
  TENON_CHECK_THROWS(ShapeError, DataLoader({x[0]}), "[]");
  TENON_CHECK_THROWS(ValueError, DataLoader(TensorList()), "no tensors");
  TENON_CHECK_THROWS(ValueError, DataLoader({zeros({0})}), "size of the dataset");
  TENON_CHECK_THROWS(ValueError, DataLoader({x}, {.batch_size = 0}), "batch_size");
  TENON_CHECK_THROWS(ValueError, DataLoader({x}, {.batch_size = 4, .drop_last = true}), "drop_last", "3 samples");
  TENON_CHECK_THROWS(ValueError, DataLoader({x}, {.num_workers = -1}), "num_workers");
  TENON_CHECK_THROWS(ValueError, DataLoader({x}, {.prefetch_factor = 0}), "prefetch_factor");
  TENON_CHECK_THROWS(ValueError, DataLoader({x}).set_epoch(-1), "-1");

  const auto first_batch = [](auto get) { return DataLoader(ComputedDataset{2, get}, {.batch_size = 2}).next(); };
  TENON_CHECK_THROWS(ShapeError, first_batch([](int64_t i) { return zeros({i + 1}); }), "[2] in sample 1", "get_batch");
  TENON_CHECK_THROWS(ValueError, first_batch([&](int64_t i) { return Batch(i + 1, x); }), "sample 1 has 2 tensors");
  TENON_CHECK_THROWS(ValueError, first_batch([](int64_t /*index*/) { return Tensor(); }), "sample 0 is undefined");
  TENON_CHECK_THROWS(ValueError, first_batch([](int64_t /*index*/) { return Batch(); }), "without tensors");

  const DataLoader loader({x});
  TENON_CHECK_THROWS(CompileError, frozen([&] { return loader.next(); })(), "do it outside");
}

}  // namespace
}  // namespace tenon::test
