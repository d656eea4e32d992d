// The profiler's rows, tables and traces.

#include "tests/io/file_support.hpp"
#include "tests/support/test_backend.hpp"

#include <nlohmann/json.hpp>
#include <thread>

namespace tenon::test {
namespace {

/// A device whose clock gains a millisecond with each kernel, and at no other time.
class ClockedBackend final : public CpuDevice {
 public:
  DeviceInfo info() const override { return {.id = "clocked:0"}; }
  void launch(const backend::Kernel& kernel, std::span<const backend::Word> arguments, void* workspace,
              backend::Stream* stream) override {
    CpuDevice::launch(kernel, arguments, workspace, stream);
    ++milliseconds_;
  }
  std::unique_ptr<backend::Stream> create_stream() override { return std::make_unique<backend::Stream>(); }
  std::unique_ptr<backend::Event> create_event() override { return std::make_unique<Passed>(); }
  std::unique_ptr<backend::Timestamp> timestamp(backend::Stream& /*stream*/) override {
    ++timestamps;
    most_alive = std::max(most_alive, alive_.use_count());
    return std::make_unique<Reading>(milliseconds_, alive_);
  }

  int timestamps = 0;
  long most_alive = 0;

 private:
  struct Passed final : backend::Event {
    void record(backend::Stream& /*stream*/) override {}
    void block(backend::Stream& /*stream*/) override {}
    void synchronize() override {}
  };
  struct Reading final : backend::Timestamp {
    Reading(int time, std::shared_ptr<int> counted) : milliseconds(time), alive(std::move(counted)) {}
    double seconds_since(const Timestamp& earlier) const override {
      return (milliseconds - static_cast<const Reading&>(earlier).milliseconds) * 1e-3;
    }
    int milliseconds;
    std::shared_ptr<int> alive;
  };

  int milliseconds_ = 0;
  std::shared_ptr<int> alive_ = std::make_shared<int>();
};

struct ClockedSession {
  std::shared_ptr<ClockedBackend> backend = std::make_shared<ClockedBackend>();
  DeviceSession session{Device(backend)};
};

ProfileRow row_named(const Profiler& profiler, const std::string& op) {
  const std::vector<ProfileRow> rows = profiler.rows();
  const auto found = std::ranges::find(rows, op, &ProfileRow::op);
  BOOST_REQUIRE_MESSAGE(found != rows.end(), "no " << op << " in\n" << profiler.table());
  return *found;
}

nlohmann::json exported_trace(const Profiler& profiler) {
  const ScratchFile scratch;
  profiler.export_chrome_trace(scratch.path);
  return nlohmann::json::parse(file_bytes(scratch.path));
}

std::vector<nlohmann::json> slices_on(const nlohmann::json& trace, const std::string& process) {
  nlohmann::json number;
  std::vector<nlohmann::json> slices;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("name") == "process_name" && event.at("args").at("name") == process) number = event.at("pid");
    if (event.at("ph") == "X" && event.at("pid") == number) slices.push_back(event);
  }
  return slices;
}

TENON_BACKEND_TEST(profiler, counts_calls_and_bytes) {
  const Tensor x = ones({64, 32});
  const Tensor row = ones({32});
  Profiler profiler;
  for (int i = 0; i < 3; ++i) x + row;
  matmul(x, x.t());
  profiler.stop();
  x + row;

  const ProfileRow sum = row_named(profiler, "add");
  BOOST_CHECK_EQUAL(sum.calls, 3);
  BOOST_CHECK_EQUAL(sum.bytes, sizeof(float) * 3 * (2 * 64 * 32 + 32));
  BOOST_CHECK_EQUAL(sum.kind, "map");
  BOOST_CHECK_EQUAL(sum.device, sum.fallbacks > 0 ? "cpu" : session.device().id());
  const ProfileRow product = row_named(profiler, "matmul");
  BOOST_CHECK_EQUAL(product.bytes, sizeof(float) * (2 * 64 * 32 + 64 * 64));
  BOOST_CHECK_GT(product.seconds, 0);
  BOOST_TEST_MESSAGE(profiler.table());
}

TENON_BACKEND_TEST(profiler, sees_each_kernel_of_a_compiled_step) {
  const Tensor total = zeros({8});
  const auto step = compile([&] { total.add_(cumsum(exp(total * 0), 0)); });
  for (int call = 0; call < 4; ++call) step();
  Profiler profiler;
  for (int call = 0; call < 5; ++call) step();
  profiler.stop();
  step();
  check_close(total, (arange(8) + 1) * 10.0);
  BOOST_CHECK_EQUAL(step.stats().replays, 9);

  std::uint64_t calls = 0;
  for (const ProfileRow& row : profiler.rows()) calls += row.calls;
  BOOST_CHECK_EQUAL(calls, 5 * step.plan().kernels.size());
  BOOST_CHECK_EQUAL(row_named(profiler, "cumsum").bytes, sizeof(float) * 5 * 16);
  if (has_every_kernel()) BOOST_CHECK_EQUAL(row_named(profiler, "mul+exp").calls, 5);
}

TENON_BACKEND_TEST(profiler, slices_follow_each_other) {
  const Tensor x = ones({16, 16});
  const Profiler profiler;
  for (int i = 0; i < 20; ++i) matmul(x, x).cpu();
  const std::vector<nlohmann::json> slices = slices_on(exported_trace(profiler), session.device().id());
  BOOST_CHECK_GE(slices.size(), 20);
  std::int64_t end = 0;
  for (const nlohmann::json& slice : slices) {
    const auto nanoseconds = [&](const char* key) { return std::llround(slice.at(key).get<double>() * 1000); };
    BOOST_CHECK_GE(nanoseconds("ts"), end);
    end = nanoseconds("ts") + nanoseconds("dur");
  }
}

TENON_TEST(profiler, fallbacks_agree_with_the_report) {
  for (const bool compiles : {false, true}) {
    const CapturedLog warnings;
    const TestSession test({}, {.refused = {backend::OpKind::Scan}});
    const Tensor x = ones({6});
    const std::function<Tensor()> eager = [&] { return cumsum(x, 0) * 2; };
    const std::function<Tensor()> step = compiles ? compile(eager) : eager;
    const Profiler profiler;
    for (int call = 0; call < 4; ++call) step();
    const SessionReport report = test.session.report();
    BOOST_CHECK_EQUAL(row_named(profiler, "cumsum").device, "cpu");
    BOOST_CHECK_EQUAL(row_named(profiler, "cumsum").fallbacks, report.fallbacks.at(0).count);
    BOOST_CHECK_EQUAL(row_named(profiler, "mul").device, "test:0");
    BOOST_CHECK_EQUAL(row_named(profiler, "mul").fallbacks, 0);
    BOOST_CHECK_EQUAL(row_named(profiler, "upload").bytes, report.uploads.bytes);
    BOOST_CHECK_EQUAL(row_named(profiler, "download").calls, report.downloads.count);
  }
}

TENON_TEST(profiler, times_come_from_the_devices_clock) {
  const ClockedSession clocked;
  const Tensor x = ones({2});
  const Tensor y = ones({3});
  BOOST_CHECK_EQUAL(clocked.backend->timestamps, 0);
  Profiler profiler;
  exp(sin(x));
  sin(sin(y));
  profiler.stop();
  const int taken = clocked.backend->timestamps;
  sin(x);
  BOOST_CHECK_EQUAL(clocked.backend->timestamps, taken);

  BOOST_CHECK_EQUAL(profiler.table({.group_by_shape = true, .row_limit = 1}),
                    "      time  share       each    calls      bytes fallbacks  device   kind       op\n"
                    "   2.00 ms  50.0%    1.00 ms        2       48 B         0  clocked:0 map        sin [3]\n"
                    "   4.00 ms 100.0%    1.00 ms        4       80 B         0                      "
                    "total, with 2 rows not shown\n");
  check_near(profiler.rows({.row_limit = 1}).at(0).seconds, 3e-3, 1e-11);
  const nlohmann::json trace = exported_trace(profiler);
  const std::vector<nlohmann::json> slices = slices_on(trace, "clocked:0");
  BOOST_REQUIRE_EQUAL(slices.size(), 4);
  BOOST_CHECK(slices[1].at("name") == "exp" && slices[1].at("dur") == 1000 && slices[1]["args"]["shape"] == "[2]");
  check_near(slices[3].at("ts").get<double>() - slices[0].at("ts").get<double>(), 3000, 1e-8);
  BOOST_CHECK_EQUAL(slices_on(trace, "host").size(), 4);
}

TENON_TEST(profiler, a_long_run_is_bounded) {
  const ClockedSession clocked;
  const Tensor x = ones({1});
  const Profiler profiler({.max_trace_events = 10});
  for (int i = 0; i < 10000; ++i) x.add_(1);
  BOOST_CHECK_LT(clocked.backend->most_alive, 9000);
  BOOST_CHECK_EQUAL(profiler.rows().at(0).calls, 10000);
  const nlohmann::json trace = exported_trace(profiler);
  BOOST_CHECK_EQUAL(slices_on(trace, "clocked:0").size(), 10);
  BOOST_CHECK_EQUAL(trace.at("otherData").at("events_left_out"), 9990);
}

TENON_TEST(profiler, a_users_name_stays_text) {
  const DeviceSession session("cpu");
  const Tensor x = ones({1});
  const std::string name = "\"},{ \\ \n\x1b größe {}";
  const Profiler profiler;
  ElementwiseOp(name + "\xff", [](const Expr& a) { return a * a; })(x);
  BOOST_CHECK_EQUAL(slices_on(exported_trace(profiler), "cpu").at(0).at("name"), name + "\uFFFD");
  BOOST_CHECK_EQUAL(std::ranges::count_if(profiler.table(), [](unsigned char c) { return c < ' '; }), 3);
}

TENON_TEST(profiler, belongs_to_one_thread_and_outlasts_its_devices) {
  std::optional<Profiler> profiler(std::in_place);
  std::thread([] {
    const DeviceSession session("cpu");
    const Profiler own;
    ones({1});
  }).join();
  BOOST_CHECK(profiler->rows().empty());
  check_mentions(profiler->table(), {"total"});
  BOOST_CHECK(exported_trace(*profiler).at("traceEvents").empty());
  {
    const ClockedSession clocked;
    ones({1});
  }
  BOOST_CHECK_EQUAL(profiler->rows().size(), 1);

  std::thread([&] { profiler.reset(); }).join();
  const DeviceSession session("cpu");
  const Tensor x = ones({1});
  const Profiler next;
  exp(x);
  BOOST_CHECK_EQUAL(next.rows().size(), 1);
}

TENON_TEST(profiler, refusals) {
  const TestSession test;
  TENON_CHECK_THROWS(CompileError, frozen([] { const Profiler inside; })(), "Profiler", "do it outside");
  const Tensor x = ones({1});
  const Profiler profiler;
  TENON_CHECK_THROWS(ValueError, Profiler(), "another is running");
  TENON_CHECK_THROWS(FileError, profiler.export_chrome_trace("/no/such/folder/trace.json"), "/no/such/folder");
  test.backend->fail_launch_after(0);
  TENON_CHECK_THROWS(DeviceError, exp(x));
  sin(x);
  BOOST_CHECK_EQUAL(profiler.rows().size(), 1);
}

}  // namespace
}  // namespace tenon::test
