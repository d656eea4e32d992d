// Tenon on a stream of the host program, whose kernels are copies here: they need no compiler, and no tensor knows
// them.

#include <tenon/cuda_handles.hpp>

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <deque>

namespace tenon::test {
namespace {

using backend::Direction;

class HostStream {
 public:
  explicit HostStream(const Device& device)
      : device_(device), ballast_(device, is_real() ? std::size_t{1} << 28 : 2), stream_(backend().create_stream()) {}
  ~HostStream() { device_.synchronize(); }  // NOLINT(bugprone-exception-escape): it would fail the test.

  bool is_real() const { return dynamic_cast<TestBackend*>(&backend()) == nullptr; }
  CUstream_st* native() const { return static_cast<CUstream_st*>(backend().native_handle("stream", stream_.get())); }
  int kernels_run() const { return is_real() ? 0 : dynamic_cast<TestBackend&>(backend()).counters().executed; }

  /// Starts late enough that work which does not wait for it goes wrong.
  void copy(void* to, const void* from, std::size_t bytes) const {
    const std::size_t half = ballast_.size() / 2;
    for (int i = 0; i < 20; ++i) enqueue(ballast_.data(), ballast_.data() + half, half, Direction::DeviceToDevice);
    enqueue(to, from, bytes, Direction::DeviceToDevice);
  }
  std::vector<float> read(const float* from, std::size_t count) const {
    std::vector<float> values(count);
    enqueue(values.data(), from, count * sizeof(float), Direction::DeviceToHost);
    backend().synchronize(stream_.get());
    return values;
  }

 private:
  BackendDevice& backend() const { return device_.backend(); }
  void enqueue(void* to, const void* from, std::size_t bytes, Direction direction) const {
    backend().copy(to, from, bytes, direction, stream_.get());
  }

  Device device_;
  DeviceBuffer<std::byte> ballast_;
  std::unique_ptr<backend::Stream> stream_;
};

bool add_stream_test(const std::string& name, void (*body)(const Device&, const HostStream&)) {
  const auto run = [body](const Device& device) {
    const HostStream host(device);
    body(device, host);
  };
  add_test("host_stream/" + name + "/test", [run] { run(TestDevice({.id = "cuda:test"}).device); });
  return add_test("host_stream/" + name + "/cuda", [run] { run(Device("cuda")); });
}

/// On a GPU, `function` takes in Tenon's own kernels, cuBLASLt's and cuDNN's.
void check_orders_both_ways(const Device& device, const HostStream& host, bool compiles) {
  const DeviceSession session(device, {.strict = true});
  const int64_t size = host.is_real() ? 1024 : 16;
  const auto function = [](const Tensor& x) {
    const Tensor heads = (matmul(x, x) / x.size(0)).to(bfloat16).view({1, 4, -1, 64});
    return scaled_dot_product_attention(heads, heads, heads).view(x.shape()) + x;
  };
  const auto compiled = compile(function);
  const auto step = [&](const Tensor& x) { return compiles ? compiled(x) : function(x); };

  constexpr int64_t rounds = 4;
  const int64_t count = size * size;
  const Tensor inputs = randn({rounds, size, size});
  const DeviceBuffer<float> state(device, count);
  const DeviceBuffer<float> outputs(device, rounds * count);
  const Tensor x = from_blob(state.data(), {size, size}, {.device = device});
  std::vector<Tensor> results;
  for (int64_t round = 0; round < rounds; ++round) results.push_back(step(x.copy_(inputs[round])).clone());
  const std::vector<float> expected = stack(results).to_vector<float>();

  cuda::set_stream(session, host.native());
  const int kernels_before = host.kernels_run();
  const std::uint64_t graphs_before = session.report().graph_launches;
  for (int64_t round = 0; round < rounds; ++round) {
    host.copy(state.data(), inputs[round].data_ptr(), count * sizeof(float));
    host.copy(outputs.data() + round * count, step(x).data_ptr(), count * sizeof(float));
  }
  BOOST_CHECK_EQUAL(host.kernels_run(), kernels_before);  // Nothing has waited.
  BOOST_CHECK_EQUAL(session.report().graph_launches > graphs_before, compiles);
  BOOST_CHECK(host.read(outputs.data(), rounds * count) == expected);
}

void switching_keeps_the_order(const Device& device, const HostStream& host) {
  const DeviceSession session(device);
  CUstream_st* const own = cuda::stream(session);
  const Tensor x = full({1}, 3.0) * 2;
  const Tensor y = zeros({1});
  cuda::set_stream(session, host.native());
  BOOST_CHECK_EQUAL(cuda::stream(session), host.native());
  host.copy(y.data_ptr(), x.data_ptr(), sizeof(float));
  cuda::reset_stream(session);
  BOOST_CHECK_EQUAL(cuda::stream(session), own);
  check_values(y, {6});
}

void other_sessions_wait_for_it(const Device& device, const HostStream& host) {
  const DeviceSession writer(device);
  const Tensor x = full({1}, 3.0);
  const Tensor y = zeros({1});
  const DeviceSession session(device);
  cuda::set_stream(session, host.native());
  host.copy(y.data_ptr<float>(), x.data_ptr<const float>(), sizeof(float));
  const DeviceSession reader(device);
  check_values(y, {3});
}

void it_is_left_with_the_last_handle(const Device& device, const HostStream& host) {
  const Tensor x = ones({1}, {.device = device, .requires_grad = true});
  Tensor y;
  {
    const DeviceSession session(device);
    cuda::set_stream(DeviceSession::current(), host.native());
    BOOST_CHECK_EQUAL(cuda::stream(session), host.native());
    y = x * 2;
  }
  CUstream_st* in_backward = nullptr;
  y.register_hook([&](const Tensor& /*gradient*/) {
    in_backward = cuda::stream(DeviceSession::current());
    return Tensor();
  });
  y.backward();
  BOOST_CHECK(in_backward != nullptr && in_backward != host.native());
  check_values(x.grad(), {2});
}

void it_is_never_shared(const Device& device, const HostStream& host) {
  std::deque<DeviceSession> sessions;
  cuda::set_stream(sessions.emplace_back(device), host.native());
  for (int i = 0; i < 70; ++i) BOOST_CHECK_NE(cuda::stream(sessions.emplace_back(device)), host.native());
  TENON_CHECK_THROWS(DeviceError, cuda::set_stream(sessions.back(), host.native()), "shares its stream");
}

void misuse_is_refused(const Device& device, const HostStream& host) {
  TENON_CHECK_THROWS(DeviceError, cuda::set_stream(DeviceSession("cpu"), host.native()), "not a CUDA device");
  const DeviceSession session(device);
  TENON_CHECK_THROWS(CompileError, frozen([&] { cuda::set_stream(session, host.native()); })(), "set_stream");
  float on_host = 0;
  TENON_CHECK_THROWS(ValueError, from_blob(&on_host, {1}, {.device = device}), "not memory of", device.id());
}

void default_streams() {
  const DeviceSession session("cuda");
  auto* const per_thread = reinterpret_cast<CUstream_st*>(2);
  TENON_CHECK_THROWS(ValueError, cuda::set_stream(session, per_thread), "per-thread");
  cuda::set_stream(session, nullptr);
  const auto step = compile([](const Tensor& x) { return mean(matmul(x, x)); });
  for (int call = 0; call < 4; ++call) check_values(step(ones({1024, 1024})), {1024});
}

const std::array host_stream_tests{
    add_stream_test("eager",
                    [](const Device& gpu, const HostStream& host) { check_orders_both_ways(gpu, host, false); }),
    add_stream_test("compiled",
                    [](const Device& gpu, const HostStream& host) { check_orders_both_ways(gpu, host, true); }),
    add_stream_test("switching_keeps_the_order", switching_keeps_the_order),
    add_stream_test("other_sessions_wait_for_it", other_sessions_wait_for_it),
    add_stream_test("it_is_left_with_the_last_handle", it_is_left_with_the_last_handle),
    add_stream_test("it_is_never_shared", it_is_never_shared),
    add_stream_test("misuse_is_refused", misuse_is_refused),
    add_test("host_stream/default_streams/cuda", default_streams),
};

}  // namespace
}  // namespace tenon::test
