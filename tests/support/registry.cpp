// Registers each case for each backend, and picks this process's shard.

#include "tests/support/registry.hpp"

#include <tenon/log.hpp>

#include "tests/support/test_backend.hpp"

#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <vector>

namespace tenon::test {
namespace {

namespace utf = boost::unit_test;

struct Case {
  std::string path;
  std::function<void()> body;
  std::source_location where;
};

std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

std::vector<void (*)()>& tables() {
  static std::vector<void (*)()> all;
  return all;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool gpu_is_required() { return variable("TENON_DEVICE").starts_with("cuda"); }

std::string outside_backend() { return variable("TENON_TEST_BACKEND"); }

/// A backend that refuses everything passes too, so its author is told how much of it was tried.
struct OutsideRun final : utf::test_observer {
  static OutsideRun& get() {
    static auto* const run = new OutsideRun;  // Boost may use an observer as the program exits.
    return *run;
  }

  void start() {
    try {
      std::cout << Device(outside_backend()).info() << std::endl;
    } catch (const std::exception& error) {
      throw utf::framework::setup_error(error.what());
    }
    set_log_sink([](std::string_view message) { BOOST_TEST_MESSAGE(message); });
    utf::framework::register_observer(*this);
  }

  void count(const SessionReport& report) {
    kernels += report.device_launches;
    for (const SessionReport::Fallback& fallback : report.fallbacks) fallbacks += fallback.count;
  }

  // After Boost's own observers, one of which reads a flag that it has not set if another comes first.
  int priority() override { return 100; }

  // "At least", since some cases reset their report or make more sessions.
  void test_finish() override {
    std::cout << "At least " << kernels << " kernels ran on " << outside_backend() << ", and " << fallbacks
              << " ops fell back to the CPU." << std::endl;
  }

  std::uint64_t kernels = 0;
  std::uint64_t fallbacks = 0;
};

/// Empty if the case can run.
std::string reason_to_skip(const std::string& path) {
  if (path.starts_with("huge/") && variable("TENON_TEST_HUGE") != "1") return "TENON_TEST_HUGE is not 1";
  if (path.starts_with("coverage/") && !std::filesystem::exists(source_folder())) return "the sources are not here";
  return path.ends_with("/cuda") && !gpu_is_required() ? GpuContext::unavailable_reason() : "";
}

/// By the name rather than the position, which would put the cases of one backend together.
bool is_in_shard(const std::string& path) {
  const std::string shard = variable("TENON_TEST_SHARD");
  if (shard.empty()) return true;
  std::istringstream fields(shard);
  std::size_t number = 0;
  std::size_t count = 0;
  char slash = 0;
  if (!(fields >> number >> slash >> count) || slash != '/' || number >= count) {
    throw utf::framework::setup_error("TENON_TEST_SHARD must be i/n with 0 <= i < n, not " + shard);
  }
  return std::hash<std::string>()(path) % count == number;
}

utf::test_suite& child_suite(utf::test_suite& parent, const std::string& name, const std::source_location& where) {
  if (parent.get(name) == utf::INV_TEST_UNIT_ID) parent.add(new utf::test_suite(name, where.file_name(), where.line()));
  return utf::framework::get<utf::test_suite>(parent.get(name));
}

void add_to_tree(const Case& added) {
  const std::filesystem::path path = added.path;
  utf::test_suite* suite = &utf::framework::master_test_suite();
  for (const auto& name : path.parent_path()) suite = &child_suite(*suite, name, added.where);
  auto* test = new utf::test_case(path.filename().string(), added.where.file_name(), added.where.line(), added.body);
  test->add_precondition([&added](utf::test_unit_id /*unit*/) {
    const std::string reason = reason_to_skip(added.path);
    boost::test_tools::assertion_result can_run(reason.empty());
    can_run.message() << reason;
    return can_run;
  });
  suite->add(test);
}

}  // namespace

bool add_test(const std::string& path, std::function<void()> body, std::source_location where) {
  if (has_every_kernel()) cases().push_back({path, std::move(body), where});
  return true;
}

bool add_backend_test(const std::string& path, const SessionBody& body, std::source_location where) {
  if (const std::string id = outside_backend(); !id.empty()) {
    const SessionBody counted = [body](DeviceSession& session) {
      body(session);
      OutsideRun::get().count(session.report());
    };
    cases().push_back(
        {path + "/" + id.substr(0, id.find(':')), [=] { run_in_session(Device(id), {}, counted); }, where});
    return true;
  }
  const auto add = [&](const char* backend, Device (*open)()) {
    add_test(path + "/" + backend, [=] { run_in_session(open(), {.strict = true}, body); }, where);
  };
  add("cpu", Device::cpu);
  // The test backend keeps its memory on the host, where a huge case does not fit twice.
  if (!path.starts_with("huge/")) add("test", [] { return TestDevice().device; });
  add("cuda", [] { return Device(gpu_is_required() ? variable("TENON_DEVICE") : "cuda"); });
  return true;
}

bool add_tests_from(void (*add)()) {
  tables().push_back(add);
  return true;
}

void run_in_session(const Device& device, const SessionOptions& options, const SessionBody& body) {
  const std::size_t allocated_before = device.pool_stats().allocated_bytes;
  {
    DeviceSession session(device, options);
    manual_seed(1);
    body(session);
    session.synchronize();
  }
  BOOST_CHECK_EQUAL(device.pool_stats().allocated_bytes, allocated_before);
  if (const auto* checked = dynamic_cast<const TestBackend*>(&device.backend())) {
    BOOST_CHECK_EQUAL(checked->counters().bad_accesses, 0);
  }
}

bool has_every_kernel() { return outside_backend().empty(); }

std::filesystem::path source_folder() { return TENON_SOURCE_FOLDER; }

std::filesystem::path data_folder() {
  const std::string named = variable("TENON_TEST_DATA");
  return named.empty() ? source_folder() / "tests/fixtures" : std::filesystem::path(named);
}

}  // namespace tenon::test

/// Boost.Test's `main` calls this.
boost::unit_test::test_suite* init_unit_test_suite(int /*argc*/, char** /*argv*/) {
  boost::unit_test::framework::master_test_suite().p_name.value = "tenon";
  if (!tenon::test::has_every_kernel()) tenon::test::OutsideRun::get().start();
  for (const auto add : tenon::test::tables()) add();
  for (const auto& added : tenon::test::cases()) {
    if (tenon::test::is_in_shard(added.path)) tenon::test::add_to_tree(added);
  }
  return nullptr;
}
