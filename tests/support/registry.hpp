#pragma once

// The suite reads these variables:
//   TENON_DEVICE=cuda[:N]  a missing GPU fails the CUDA cases instead of skipping them
//   TENON_TEST_BACKEND=ID  runs only the cases for each backend, on that device and with fallback, as tenon-parity does
//   TENON_TEST_HUGE=1      runs the suite `huge`, which needs some 40 GiB on a device
//   TENON_TEST_SHARD=i/n   runs one of n disjoint parts, for i from 0
//   TENON_TEST_DATA=DIR    a copy of tests/fixtures, for a machine without the sources

#include <tenon/session.hpp>

#include <filesystem>
#include <functional>
#include <source_location>
#include <string>

namespace tenon::test {

using SessionBody = std::function<void(DeviceSession& session)>;

/// Adds to Boost's tree, and may be called before `main`. `path` is `suite/name`, or deeper.
/// The result is only there to initialise a constant with.
bool add_test(const std::string& path, std::function<void()> body,
              std::source_location where = std::source_location::current());
/// Adds `path/cpu`, `path/test` and `path/cuda`; or with TENON_TEST_BACKEND, only `path/NAME`.
bool add_backend_test(const std::string& path, const SessionBody& body,
                      std::source_location where = std::source_location::current());

/// Calls `add` from `main`, for cases that come from a table: before that, the table's constants may not exist yet.
bool add_tests_from(void (*add)());

/// Runs `body` in a seeded session on `device`, then checks that all memory has come back.
void run_in_session(const Device& device, const SessionOptions& options, const SessionBody& body);

/// False with TENON_TEST_BACKEND, whose device may refuse any op. Launches, transfers and plans then cannot be counted.
bool has_every_kernel();

std::filesystem::path source_folder();
std::filesystem::path data_folder();

}  // namespace tenon::test

/// A test that makes whatever sessions it needs.
#define TENON_TEST(suite, name)                                                                  \
  void suite##_##name();                                                                         \
  const bool suite##_##name##_added = ::tenon::test::add_test(#suite "/" #name, suite##_##name); \
  void suite##_##name()

/// A test that runs on each backend, in a `session` that is strict if the backend `has_every_kernel()`.
#define TENON_BACKEND_TEST(suite, name)                                                                  \
  void suite##_##name(::tenon::DeviceSession& session);                                                  \
  const bool suite##_##name##_added = ::tenon::test::add_backend_test(#suite "/" #name, suite##_##name); \
  void suite##_##name([[maybe_unused]] ::tenon::DeviceSession& session)
