// The kernel cache on disk: keys, damage, sharing and its bound.

#include "backends/cuda/nvrtc.hpp"
#include "tests/backends/cuda/compile_kernels.hpp"
#include "tests/support/scopes.hpp"

#include <boost/test/unit_test.hpp>
#include <fstream>

namespace tenon::test {
namespace {

namespace fs = std::filesystem;
using detail::cuda::Compiler;
using detail::cuda::DiskCache;

struct CacheFixture : TemporaryFolder {
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

  const fs::path folder = path / "not" / "yet" / "there";
  const DiskCache cache{folder};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(disk_cache, CacheFixture)

BOOST_AUTO_TEST_CASE(keeps_bytes_privately) {
  const std::string value("a\0\n\xff", 4);
  BOOST_CHECK(!cache.find("key"));
  cache.store("key", value);
  BOOST_CHECK(DiskCache(folder).find("key") == value);
  BOOST_CHECK(!cache.find("other key"));
  BOOST_CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
}

BOOST_AUTO_TEST_CASE(stays_within_its_limit_by_dropping_the_oldest) {
  constexpr std::uint64_t limit = 40000;
  const DiskCache small(folder, limit);
  const std::string value(1000, 'x');
  small.store("first", value);
  std::ofstream(folder / "notes.txt") << "not a kernel";
  for (int key = 0; key < 100; ++key) {
    // The file system's clock is too coarse to tell these stores apart.
    for (const fs::path& file : files()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    small.store(std::to_string(key), value);
    std::uint64_t bytes = 0;
    for (const fs::path& file : files()) bytes += fs::file_size(file);
    BOOST_REQUIRE_LE(bytes, limit);
  }
  BOOST_CHECK(!small.find("first") && !small.find("55") && small.find("70") && small.find("99"));
  BOOST_CHECK(fs::exists(folder / "notes.txt"));
}

BOOST_AUTO_TEST_CASE(any_damage_is_a_miss) {
  cache.store("key", "value");
  const fs::path file = files().at(0);
  const auto size = static_cast<std::streamoff>(fs::file_size(file));
  for (std::streamoff at = 0; at < size; ++at) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(at).put('#');
    BOOST_CHECK(!cache.find("key"));
    cache.store("key", "value");
    fs::resize_file(file, at);
    BOOST_CHECK(!cache.find("key"));
    cache.store("key", "value");
    BOOST_CHECK(cache.find("key") == "value");
  }
}

BOOST_AUTO_TEST_CASE(a_place_that_cannot_be_written_is_a_miss) {
  std::ofstream(path / "file") << "in the way";
  for (const DiskCache& blocked : {DiskCache(path / "file" / "cache"), DiskCache(fs::path())}) {
    blocked.store("key", "value");
    BOOST_CHECK(!blocked.find("key"));
  }

  cache.store("key", "value");
  const fs::path file = files().at(0);
  fs::remove(file);
  fs::create_directory(file);
  cache.store("key", "value");
  BOOST_CHECK(!cache.find("key"));
  BOOST_CHECK_EQUAL(files().size(), 1U);
}

BOOST_AUTO_TEST_CASE(readers_never_see_half_a_file) {
  const std::string value(1 << 16, 'x');
  std::atomic<int> misses = 0;
  in_parallel(200, [&](std::size_t /*round*/) {
    cache.store("key", value);
    misses += cache.find("key") == value ? 0 : 1;
  });
  BOOST_CHECK_EQUAL(misses, 0);
  BOOST_CHECK_EQUAL(files().size(), 1U);
}

BOOST_AUTO_TEST_CASE(code_is_kept_by_source_and_architecture) {
  const std::string source = "__global__ void first() {}";
  const std::string code = Compiler(90).compile(source, cache);
  const fs::path file = files().at(0);
  const fs::file_time_type long_ago = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, long_ago);
  BOOST_CHECK(Compiler(90).compile(source, cache) == code);
  BOOST_CHECK(fs::last_write_time(file) == long_ago);
  BOOST_CHECK(Compiler(80).compile(source, cache) != code);
  BOOST_CHECK(Compiler(90).compile("__global__ void second() {}", cache) != code);
  BOOST_CHECK_EQUAL(files().size(), 3U);
}

BOOST_AUTO_TEST_CASE(the_environment_chooses_the_folder) {
  const ScopedVariable no_own("TENON_CACHE_DIR", nullptr);
  const ScopedVariable relative_caches("XDG_CACHE_HOME", "caches");
  const ScopedVariable no_home("HOME", nullptr);
  BOOST_CHECK_EQUAL(DiskCache::default_folder(), "");
  const ScopedVariable home("HOME", "/home/user");
  BOOST_CHECK_EQUAL(DiskCache::default_folder(), "/home/user/.cache/tenon");
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  BOOST_CHECK_EQUAL(DiskCache::default_folder(), "/caches/tenon");
  const ScopedVariable own("TENON_CACHE_DIR", "/own");
  BOOST_CHECK_EQUAL(DiskCache::default_folder(), "/own");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace tenon::test
