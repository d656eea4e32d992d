// Buffers, and the pool beneath them.

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <algorithm>
#include <set>

namespace tenon::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
using ByteBuffer = DeviceBuffer<std::uint8_t>;
using Integers = std::vector<int>;

TENON_BACKEND_TEST(buffers, round_trip) {
  DeviceBuffer<int> buffer(session.device(), Integers{1, 2, 3, 4});
  buffer.upload(Integers{8, 9}, 1);
  BOOST_CHECK(buffer.download() == (Integers{1, 8, 9, 4}));
  Integers tail(2);
  buffer.download(tail, 2);
  BOOST_CHECK(tail == (Integers{9, 4}));
  BOOST_CHECK(DeviceBuffer<int>(session.device(), 0).download().empty());
}

TENON_BACKEND_TEST(buffers, zeroed) {
  constexpr std::size_t count = 100'003;
  DeviceBuffer<int>(session.device(), Integers(count, 7)).release();
  BOOST_CHECK(DeviceBuffer<int>::zeros(session.device(), count).download() == Integers(count, 0));
}

TENON_BACKEND_TEST(buffers, sizes_are_checked) {
  DeviceBuffer<int> buffer(session.device(), Integers{1, 2, 3});
  Integers two(2, 5);
  TENON_CHECK_THROWS(ShapeError, buffer.upload(two, 2), "upload", "2 elements", "buffer of 3");
  TENON_CHECK_THROWS(ShapeError, buffer.download(two, SIZE_MAX), "download", "buffer of 3");
  TENON_CHECK_THROWS(ShapeError, DeviceBuffer<int>().upload(two), "buffer of 0");
  TENON_CHECK_THROWS(ShapeError, DeviceBuffer<int>(session.device(), SIZE_MAX / 2), "overflow");
  BOOST_CHECK(buffer.download() == (Integers{1, 2, 3}));
}

TENON_BACKEND_TEST(buffers, one_owner_releases) {
  const auto allocated = [&] { return session.device().pool_stats().allocated_bytes; };
  const std::size_t before = allocated();
  ByteBuffer first(session.device(), 4096);
  const std::uint8_t* address = first.data();
  ByteBuffer second = std::move(first);
  BOOST_CHECK(second.data() == address);
  BOOST_CHECK_EQUAL(allocated(), before + 4096);
  second.release();
  BOOST_CHECK_EQUAL(allocated(), before);
  BOOST_CHECK_EQUAL(second.size(), 0);
}

TENON_TEST(pool, statistics) {
  const TestDevice gpu;
  ByteBuffer first(gpu.device, 1000);
  const ByteBuffer second(gpu.device, 2048);
  first.release();
  const PoolStats stats = gpu.device.pool_stats();
  BOOST_CHECK_EQUAL(stats.allocated_bytes, 2048);
  BOOST_CHECK_EQUAL(stats.allocated_blocks, 1);
  BOOST_CHECK_EQUAL(stats.peak_allocated_bytes, 1024 + 2048);
  BOOST_CHECK_EQUAL(stats.reserved_bytes, gpu.device.info().total_memory - gpu.device.info().free_memory);
  BOOST_CHECK_EQUAL(stats.reserved_blocks, 1);
  BOOST_CHECK_EQUAL(stats.cached_bytes, stats.reserved_bytes - 2048);
  BOOST_CHECK_EQUAL(stats.cached_blocks, 2);
  BOOST_CHECK_EQUAL(stats.hits, 1);
  BOOST_CHECK_EQUAL(stats.misses, 1);
  check_mentions(printed(stats), {"2.0 KiB allocated", "peak 3.0 KiB", "1 hits", "1 misses"});
  gpu.device.reset_peak_stats();
  BOOST_CHECK_EQUAL(gpu.device.pool_stats().peak_allocated_bytes, 2048);
}

TENON_TEST(pool, splits_and_merges) {
  const TestDevice gpu;
  ByteBuffer(gpu.device, 12 * mebibyte).release();
  std::array parts{ByteBuffer(gpu.device, 4 * mebibyte), ByteBuffer(gpu.device, 4 * mebibyte),
                   ByteBuffer(gpu.device, 4 * mebibyte)};
  for (const int part : {0, 2, 1}) parts.at(part).release();
  const ByteBuffer whole(gpu.device, 12 * mebibyte);
  BOOST_CHECK_EQUAL(gpu.backend->counters().allocations, 1);
}

TENON_TEST(pool, small_sizes_that_never_come_back_use_the_same_host_pages) {
  const DeviceSession session("cpu");
  std::set<std::uintptr_t> huge_pages;
  for (std::size_t bytes = 8 << 10; bytes < 64 << 10; bytes += 256) {
    std::vector<ByteBuffer> layers;
    while (layers.size() < 16)
      huge_pages.insert(std::bit_cast<std::uintptr_t>(layers.emplace_back(session.device(), bytes).data()) >> 21U);
  }
  // They add up to 63 huge pages. Earlier cases may have left holes in a few.
  BOOST_CHECK_LE(huge_pages.size(), 16U);
}

TENON_TEST(pool, live_blocks_never_overlap) {
  const TestDevice gpu;
  std::mt19937 random(1);
  std::vector<ByteBuffer> live(40);
  int overlaps = 0;
  for (int round = 0; round < 3000; ++round) {
    ByteBuffer& slot = live[random() % live.size()];
    slot = ByteBuffer(gpu.device, 1 + random() % (std::size_t{1} << (random() % 22)));
    for (const ByteBuffer& other : live) {
      if (&other != &slot && slot.data() < other.data() + other.size() && other.data() < slot.data() + slot.size()) {
        ++overlaps;
      }
    }
  }
  BOOST_CHECK_EQUAL(overlaps, 0);
  live.clear();
  gpu.device.empty_cache();
  BOOST_CHECK_EQUAL(gpu.device.pool_stats().reserved_bytes, 0);
  BOOST_CHECK_EQUAL(gpu.backend->counters().frees, gpu.backend->counters().allocations);
}

TENON_BACKEND_TEST(pool, empty_cache_spares_what_is_in_use) {
  const Device device = session.device();
  device.empty_cache();
  // The sum is still queued when the memory of its operand goes back to the driver.
  const Tensor total = sum(ones({mebibyte}));
  const std::size_t reserved = device.pool_stats().reserved_bytes;
  device.empty_cache();
  BOOST_CHECK_LE(device.pool_stats().reserved_bytes, reserved - 4 * mebibyte);
  check_values(total, {mebibyte}, exact);
}

TENON_BACKEND_TEST(pool, limit) {
  const Device device = session.device();
  device.empty_cache();
  const std::size_t limit = device.pool_stats().reserved_bytes + 8 * mebibyte;
  device.set_memory_limit(limit);
  BOOST_CHECK(device.memory_limit() == limit);
  TENON_CHECK_THROWS(OutOfMemory, ByteBuffer(device, 9 * mebibyte), device.id(), "9.0 MiB", "limit");
  ByteBuffer(device, 6 * mebibyte).release();
  BOOST_CHECK_NO_THROW(ByteBuffer(device, 8 * mebibyte));  // Only once the cache has gone.
  BOOST_CHECK_LE(device.pool_stats().reserved_bytes, limit);
  device.set_memory_limit(std::nullopt);
  BOOST_CHECK_NO_THROW(ByteBuffer(device, 9 * mebibyte));
}

TENON_BACKEND_TEST(pool, out_of_memory_leaves_the_session_working) {
  const Tensor kept = tensor({1, 2});
  TENON_CHECK_THROWS(OutOfMemory, empty({int64_t{1} << 42}), session.device().id(), "16.0 TiB", "smaller batch");
  TENON_CHECK_THROWS(OutOfMemory, ones({1}).expand({int64_t{1} << 42}) + 1, "out of memory");
  check_values(kept + 1, {2, 3});
}

TENON_TEST(pool, retries_after_releasing_the_cache) {
  const TestDevice gpu;
  ByteBuffer(gpu.device, 2 * mebibyte).release();
  gpu.backend->fail_allocations(1);
  const ByteBuffer larger(gpu.device, 4 * mebibyte);
  BOOST_CHECK_EQUAL(gpu.backend->counters().frees, 1);
  gpu.backend->fail_allocations(2);
  TENON_CHECK_THROWS(OutOfMemory, ByteBuffer(gpu.device, 4 * mebibyte), "test:0");
}

TENON_TEST(pool, tensors_keep_their_device_alive) {
  std::weak_ptr<TestBackend> backend;
  Tensor survivor;
  {
    const TestSession gpu;
    backend = gpu.backend;
    survivor = ones({2}) * 3;
  }
  {
    const DeviceSession session("cpu");
    check_values(survivor, {3, 3});
  }
  BOOST_CHECK(!backend.expired());
  survivor = Tensor();
  BOOST_CHECK(backend.expired());
}

struct HostFedTraining {
  void step() const {
    optimizer.zero_grad();
    cross_entropy(model(rand({32, 20}, {.device = Device::cpu()})), zeros({32}, {int64})).backward();
    clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
  }

  nn::Sequential model{nn::Linear(20, 30), nn::ReLU(), nn::Linear(30, 4)};
  optim::AdamW optimizer{model.parameters()};
};

TENON_BACKEND_TEST(pool, no_driver_allocation_after_warm_up) {
  const HostFedTraining training;
  training.step();
  training.step();
  const PoolStats warm = session.device().pool_stats();
  for (int i = 0; i < 10; ++i) training.step();
  const PoolStats later = session.device().pool_stats();
  BOOST_CHECK_EQUAL(later.misses, warm.misses);
  BOOST_CHECK_EQUAL(later.allocated_bytes, warm.allocated_bytes);
  BOOST_CHECK_GT(later.hits, warm.hits);
}

/// The memory runs out at a later point of the step in each round, until the step fits.
TENON_TEST(pool, out_of_memory_anywhere_in_a_step_leaks_nothing) {
  const TestSession gpu({.strict = true}, {.capacity = 2 * mebibyte});
  const HostFedTraining training;
  const std::size_t baseline = gpu.device.pool_stats().allocated_bytes;
  std::vector<ByteBuffer> ballast;
  while (gpu.device.pool_stats().cached_bytes > 0) ballast.emplace_back(gpu.device, 256);
  int failures = 0;
  for (;; ballast.pop_back()) {
    try {
      training.step();
    } catch (const OutOfMemory&) {
      ++failures;
    }
    training.optimizer.zero_grad();
    if (training.optimizer.step_count() > 0) break;  // It has made the moments.
    BOOST_REQUIRE_EQUAL(gpu.device.pool_stats().allocated_bytes, baseline + 256 * ballast.size());
  }
  BOOST_CHECK_GT(failures, 10);
  BOOST_CHECK(is_grad_enabled());
  BOOST_CHECK(gpu.session.report().fallbacks.empty());
}

TENON_BACKEND_TEST(pool, a_backends_scratch_memory_is_inside_the_limit) {
  constexpr std::size_t room = 8 << 20;
  const Device device = session.device();
  device.empty_cache();
  const std::size_t before = device.pool_stats().reserved_bytes;
  device.set_memory_limit(before + room);
  BOOST_CHECK(!device.backend().allocate_scratch(room + 1));
  zeros({room / 8});  // Stays cached, and has to make way.
  std::shared_ptr<void> scratch = device.backend().allocate_scratch(room);
  BOOST_CHECK(scratch && device.pool_stats().reserved_bytes == before + room);
  TENON_CHECK_THROWS(OutOfMemory, zeros({room / 8}), "limit");
  scratch.reset();
  BOOST_CHECK_EQUAL(device.pool_stats().reserved_bytes, before);
  device.set_memory_limit(std::nullopt);
}

}  // namespace
}  // namespace tenon::test
