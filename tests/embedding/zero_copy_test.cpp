// Tensors over the host program's memory, and the host program's way into a tensor's.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <numeric>

namespace tenon::test {
namespace {

using Floats = std::vector<float>;

/// 0, 1, 2, ... in memory that no tensor knows of.
struct Lender {
  Lender(const DeviceSession& session, std::size_t count) : device(session.device()), buffer(device, count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 0.0F);
    buffer.upload(values);
  }

  Tensor wrap(int64_t first, const Shape& shape, BlobOptions options = {}) const {
    options.device = device;
    return from_blob(buffer.data() + first, shape, options);
  }
  void check_holds(const Floats& expected) const { BOOST_TEST(buffer.download() == expected); }

  Device device;
  DeviceBuffer<float> buffer;
};

TENON_BACKEND_TEST(zero_copy, shares_strided_memory_both_ways) {
  Lender host(session, 7);
  const Tensor x = host.wrap(1, {2, 2}, {.strides = Strides{1, 3}});
  BOOST_CHECK_EQUAL(x.data_ptr<float>(), host.buffer.data() + 1);
  BOOST_CHECK_EQUAL(x[1].data_ptr(), host.buffer.data() + 2);
  check_values(x, {1, 4, 2, 5});
  x.mul_(10);
  host.check_holds({0, 10, 20, 3, 40, 50, 6});
  host.buffer.upload(Floats{-1}, 4);
  check_values(x, {10, -1, 20, 50});
  check_values(host.wrap(6, {3}, {.strides = Strides{0}}), {6, 6, 6});
  check_values(host.wrap(3, {}), {3});
}

TENON_TEST(zero_copy, spans_and_dtypes) {
  const DeviceSession session("cpu");
  const Tensor x = arange(6).view({2, 3});
  for (int64_t& value : x[1].span<int64_t>()) value *= 2;
  check_values(x, {0, 1, 2, 6, 8, 10});
  BOOST_CHECK_EQUAL(x.span<const int64_t>().size(), 6U);
  BOOST_CHECK(zeros({0, 2}).span<float>().empty());
  TENON_CHECK_THROWS(DTypeError, x.span<float>(), "int64", "float32");
  TENON_CHECK_THROWS(ValueError, x.t().span<int64_t>(), "contiguous()");
  TENON_CHECK_THROWS(ValueError, Tensor().data_ptr(), "undefined");
  const TestSession gpu;
  TENON_CHECK_THROWS(DeviceError, ones({2}).span<float>(), "test:0", "cpu()");

  std::array<std::uint16_t, 2> halves{0x3c00, 0xc000};
  check_values(from_blob(halves.data(), {2}, {.dtype = float16}), {1, -2});
  TENON_CHECK_THROWS(DTypeError, from_blob(halves.data(), {2}), "dtype");
}

TENON_TEST(zero_copy, bad_input_is_refused_and_stays_the_callers) {
  const TestSession gpu;
  Floats memory(16);
  float* const data = memory.data();
  int deletions = 0;
  const auto wrap = [&](auto* pointer, const Shape& shape, BlobOptions options) {
    options.deleter = [&](void* /*data*/) { ++deletions; };
    return from_blob(pointer, shape, options);
  };
  TENON_CHECK_THROWS(ValueError, wrap(static_cast<float*>(nullptr), {2}, {}), "null");
  TENON_CHECK_THROWS(ValueError, wrap(reinterpret_cast<char*>(data) + 1, {2}, {.dtype = float32}), "aligned to 4");
  TENON_CHECK_THROWS(ValueError, wrap(data + 4, {2}, {.strides = Strides{-1}}), "negative");
  TENON_CHECK_THROWS(ValueError, wrap(data, {3, 3}, {.strides = Strides{2, 1}}), "overlap");
  TENON_CHECK_THROWS(ValueError, wrap(data, {3}, {.strides = Strides{INT64_MAX}}), "beyond");
  TENON_CHECK_THROWS(ValueError, wrap(data, {2}, {.device = gpu.device}), "not memory of test:0");
  TENON_CHECK_THROWS(ShapeError, wrap(data, {2, 2}, {.strides = Strides{1}}), "strides [1]", "[2, 2]");
  TENON_CHECK_THROWS(ShapeError, wrap(data, {-1}, {}), "from_blob", "-1");
  TENON_CHECK_THROWS(DTypeError, wrap(data, {2}, {.dtype = int32}), "float32", "int32");
  TENON_CHECK_THROWS(DTypeError, wrap(&deletions, {1}, {.requires_grad = true}), "int32");
  BOOST_CHECK_EQUAL(deletions, 0);
  BOOST_CHECK_EQUAL(wrap(static_cast<float*>(nullptr), {0, 3}, {}).numel(), 0);
  BOOST_CHECK_EQUAL(deletions, 1);
}

TENON_TEST(zero_copy, const_memory_is_never_written) {
  const DeviceSession session("cpu");
  static constexpr std::array<float, 2> constants{1, 2};
  const Tensor x = from_blob(constants.data(), {2});
  check_values(x * 2, {2, 4});
  TENON_CHECK_THROWS(ValueError, x[0].add_(1), "read-only", "clone()");
  TENON_CHECK_THROWS(ValueError, x.span<float>(), "read-only");
  const auto step = compile([](const Tensor& y) { y.add_(1); });
  for (int call = 0; call < 3; ++call) step(ones({2}));
  TENON_CHECK_THROWS(ValueError, step(x), "read-only");
  BOOST_CHECK_EQUAL(x.span<const float>()[1], 2);
}

TENON_BACKEND_TEST(zero_copy, the_deleter_waits_for_views_graphs_and_kernels) {
  Lender host(session, 3);
  int deletions = 0;
  const auto spoil = [&](void* data) {
    // On a stream that nothing orders after Tenon's.
    BackendDevice& backend = host.device.backend();
    const auto stream = backend.create_stream();
    const Floats junk(3, -1);
    backend.copy(data, junk.data(), 3 * sizeof(float), backend::Direction::HostToDevice, stream.get());
    backend.synchronize(stream.get());
    ++deletions;
  };
  const Tensor weight = ones({2}, {.requires_grad = true});
  Tensor view = host.wrap(0, {3}, {.deleter = spoil}).slice(0, 1);
  const Tensor loss = sum(view * weight);
  const DeviceSession other(host.device);
  const Tensor copy = view.clone();
  view = Tensor();
  BOOST_CHECK_EQUAL(deletions, 0);
  loss.backward();
  BOOST_CHECK_EQUAL(deletions, 1);
  check_values(weight.grad(), {1, 2});
  check_values(copy, {1, 2});
}

TENON_TEST(zero_copy, a_deleter_that_throws_is_logged) {
  const CapturedLog log;
  float value = 0;
  from_blob(&value, {}, {.deleter = [](void* /*data*/) { throw std::runtime_error("not mine"); }});
  BOOST_REQUIRE_EQUAL(log.messages.size(), 1);
  check_mentions(log.messages[0], {"deleter", "not mine"});
}

TENON_BACKEND_TEST(zero_copy, wrapping_again_waits_for_the_readers_before) {
  const Lender host(session, 2);
  Tensor copy;
  const DeviceSession reader(host.device);
  const auto active = session.activate();
  {
    const Tensor x = host.wrap(0, {2});
    const auto reading = reader.activate();
    copy = x.clone();
  }
  check_values(host.wrap(0, {2}).fill_(7), {7, 7});
  check_values(copy, {0, 1});
}

TENON_BACKEND_TEST(zero_copy, memory_inside_another_tensor_is_its_view) {
  const Lender host(session, 4);
  const Tensor whole = host.wrap(0, {2, 2});
  whole.add_(host.wrap(0, {2, 2}, {.strides = Strides{1, 2}}));
  host.check_holds({0, 3, 3, 6});

  const Tensor own = ones({4});
  const Tensor loss = sum(own * leaf({1, 2, 3, 4}).to(float32));
  from_blob(own.data_ptr<float>() + 2, {2}, {.device = host.device}).zero_();
  check_values(own, {1, 1, 0, 0});
  TENON_CHECK_THROWS(AutogradError, loss.backward(), "changed in place");
}

TENON_BACKEND_TEST(zero_copy, tensors_that_overlap_in_part_are_only_read) {
  const Lender host(session, 6);
  const Tensor first = host.wrap(0, {3}).mul_(2);
  const Tensor neighbour = host.wrap(5, {1});
  const DeviceSession other(host.device);
  Tensor second = host.wrap(2, {3});
  const Tensor copy = second.clone();
  TENON_CHECK_THROWS(ValueError, first.add_(second), "overlaps", "views");
  TENON_CHECK_THROWS(ValueError, second.zero_(), "overlaps");
  neighbour.zero_();
  second = Tensor();
  const auto active = session.activate();
  check_values(first.fill_(9), {9, 9, 9});
  check_values(copy, {4, 3, 4});
  host.check_holds({9, 9, 9, 3, 4, 0});
}

TENON_TEST(zero_copy, fields_of_an_array_of_structs) {
  struct Particle {
    float mass;
    std::int32_t kind;
  };
  std::array<Particle, 3> particles{{{0.5, 1}, {1.5, 0}, {2.5, 2}}};
  const DeviceSession session("cpu");
  const Tensor masses = from_blob(&particles[0].mass, {3}, {.strides = Strides{2}});
  check_values(masses * from_blob(&particles[0].kind, {3}, {.strides = Strides{2}}), {0.5, 0, 5});
  masses.add_(1);
  BOOST_CHECK_EQUAL(particles[2].mass, 3.5);
  BOOST_CHECK_EQUAL(particles[2].kind, 2);
}

TENON_BACKEND_TEST(zero_copy, a_gradient_never_takes_over_wrapped_memory) {
  const Lender host(session, 2);
  const Tensor x = zeros({2}, {.requires_grad = true});
  x.register_hook([&](const Tensor& /*gradient*/) { return host.wrap(0, {2}); });
  for (int pass = 0; pass < 2; ++pass) sum(x).backward();
  check_values(x.grad(), {0, 2});
  host.check_holds({0, 1});
}

TENON_BACKEND_TEST(zero_copy, frozen_steps_capture_it_and_take_it) {
  Lender state(session, 2);
  const Lender inputs(session, 64);
  const Tensor weight = state.wrap(0, {2}, {.requires_grad = true});
  const optim::SGD optimizer({weight}, {.lr = 1});
  const auto step = frozen([&](const Tensor& x) {
    optimizer.zero_grad();
    sum(weight * x).backward();
    optimizer.step();
    x.neg_();
  });
  Floats negated(64);
  for (int call = 0; call < 32; ++call) {
    if (call == 30) state.buffer.upload(Floats{0, 0});
    step(inputs.wrap(int64_t{2} * call, {2}));
  }
  for (int i = 0; i < 64; ++i) negated[i] = static_cast<float>(-i);
  BOOST_CHECK_EQUAL(step.stats().recordings, 2U);
  state.check_holds({-60 - 62, -61 - 63});
  inputs.check_holds(negated);
}

TENON_BACKEND_TEST(zero_copy, compiled_steps_see_aliases_and_let_arguments_go) {
  const Lender host(session, 4);
  const auto step = compile([](const Tensor& to, const Tensor& from) {
    to.add_(1);
    return from * 1;
  });
  int deletions = 0;
  for (int call = 0; call < 4; ++call) {
    step(host.wrap(0, {2}, {.deleter = [&](void* /*data*/) { ++deletions; }}), host.wrap(2, {2}));
    BOOST_CHECK_EQUAL(deletions, call + 1);
  }
  check_values(step(host.wrap(0, {2}), host.wrap(0, {2})), {5, 6});
  TENON_CHECK_THROWS(CompileError, frozen([&] { return host.wrap(0, {2}); })(), "from_blob", "do it outside");
  TENON_CHECK_THROWS(CompileError, frozen([](const Tensor& x) { x.data_ptr(); })(ones({1})), "data_ptr");
}

/// Each runs first on aligned memory, so that kernels and plans made for that meet the other.
TENON_BACKEND_TEST(zero_copy, memory_may_be_aligned_only_to_its_element) {
  const auto function = [](const Tensor& x, const Tensor& out) {
    const Tensor heads = x.view({2, 2, -1, 64});
    const Tensor attended = scaled_dot_product_attention(heads, heads, heads, {.is_causal = true}).view(x.shape());
    out.copy_(linear(x, x, x[0]) / x.size(0) + softmax(x, 1) + attended + mean(x, 0));
  };
  // On a GPU the larger sizes reach cuBLASLt and cuDNN.
  const bool is_gpu = session.device().id().starts_with("cuda");
  for (const auto& [dtype, size] :
       {std::pair(float32, 16), {float32, is_gpu ? 640 : 48}, {bfloat16, is_gpu ? 256 : 32}}) {
    const Tensor values = randn({size, size}, {.dtype = dtype});
    const Tensor expected = empty_like(values);
    function(values, expected);
    const auto step = compile(function);
    for (const bool compiles : {false, true}) {
      for (const int64_t shift : {0, 0, 0, 1, 1, 1, 3}) {
        const int64_t count = values.numel() + 8;
        const DeviceBuffer<std::byte> memory(session.device(), 2 * count * element_size(dtype));
        const auto wrap = [&, dtype = dtype](int64_t first) {
          return from_blob(memory.data() + first * element_size(dtype), values.shape(),
                           {.dtype = dtype, .device = session.device()});
        };
        const Tensor x = wrap(shift).copy_(values);
        const Tensor out = wrap(count + shift).zero_();
        compiles ? step(x, out) : function(x, out);
        const Tolerance tolerance = dtype == float32 ? within(2e-5) : tolerance_of(dtype);
        BOOST_CHECK(allclose(out, expected, {.rtol = tolerance.relative, .atol = tolerance.absolute}));
      }
    }
  }
}

TENON_BACKEND_TEST(zero_copy, backward_notices_the_hosts_own_writes) {
  const Tensor weight = leaf({1, 2, 3});
  std::array<double, 3> observation{1, 0, nan};
  const Tensor wrapped = from_blob(observation.data(), {3});
  const Tensor first = sum(weight * wrapped);
  std::swap(observation[0], observation[1]);
  const Tensor second = sum(weight * wrapped);
  TENON_CHECK_THROWS(AutogradError, first.backward(), "mul", "from_blob", "clone()");
  check_values(grad(second, {weight})[0], {0, 1, nan});

  // The address is first taken after the forward pass. Reading through it is harmless.
  const Tensor own = ones({3}, {.dtype = float64, .device = Device::cpu()});
  const Tensor loss = sum(weight * own);
  const std::span<double> elements = own.span<double>();
  check_values(grad(loss, {weight}, {.retain_graph = true})[0], {elements[0], 1, 1});
  elements[2] = 1 + 1e-9;
  TENON_CHECK_THROWS(AutogradError, loss.backward(), "mul", "span");
}

TENON_BACKEND_TEST(zero_copy, a_device_reports_such_a_write_without_being_waited_for) {
  if (session.device().is_cpu()) return;
  auto buffer = DeviceBuffer<double>::zeros(session.device(), 3);
  const Tensor loss = sum(leaf({1, 2, 3}) * from_blob(buffer.data(), {3}, {.device = session.device()}));
  loss.backward({.retain_graph = true});
  buffer.upload(Line{0, 0, 1});
  TENON_CHECK_THROWS(IndexError, (loss.backward(), session.synchronize()), "backward", "from_blob");
}

}  // namespace
}  // namespace tenon::test
