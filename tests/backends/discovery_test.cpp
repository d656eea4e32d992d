// Choosing a device, and the reasons that are given.

#include <tenon/cuda_handles.hpp>

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(discovery, devices_describe_themselves) {
  const Device device = session.device();
  const DeviceInfo info = device.info();
  BOOST_CHECK_EQUAL(info.id, device.id());
  BOOST_CHECK_EQUAL(printed(device), device.id());
  BOOST_CHECK_EQUAL(device.is_cpu(), device.id() == "cpu");
  BOOST_CHECK(!info.name.empty());
  BOOST_CHECK_GT(info.free_memory, 0);
  BOOST_CHECK_LE(info.free_memory, info.total_memory);
  BOOST_CHECK_GT(info.multiprocessors, 0);
  check_mentions(printed(info), {info.id, info.name, "free of"});
}

TENON_TEST(discovery, handles_are_shared) {
  BOOST_CHECK_EQUAL(Device("cpu"), Device::cpu());
  BOOST_CHECK_NE(TestDevice().device, TestDevice().device);
}

TENON_TEST(discovery, gpus_are_listed_or_explained) {
  const int count = GpuContext::device_count();
  BOOST_CHECK_EQUAL(GpuContext::is_available(), count > 0);
  BOOST_CHECK_EQUAL(GpuContext::unavailable_reason().empty(), count > 0);
  const std::vector<DeviceInfo> all = GpuContext::devices();
  BOOST_REQUIRE_EQUAL(all.size(), count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    BOOST_CHECK_EQUAL(all[ordinal].id, "cuda:" + std::to_string(ordinal));
    BOOST_CHECK_GT(all[ordinal].compute_capability_major, 0);
    BOOST_CHECK_EQUAL(all[ordinal].warp_size, 32);
  }
}

const bool current_gpu_added = add_test("discovery/current_gpu/cuda", [] {
  const int last = GpuContext::device_count() - 1;
  const DeviceSession earlier("cuda");
  GpuContext::set_device(last);
  BOOST_CHECK_EQUAL(GpuContext::current_device(), last);
  BOOST_CHECK_EQUAL(Device("cuda"), GpuContext::open(last));
  BOOST_CHECK_EQUAL(earlier.device().id(), "cuda:0");
  GpuContext::synchronize();
  GpuContext::set_device(0);
  BOOST_CHECK(cuda::context(earlier.device()) != nullptr);
  BOOST_CHECK(cuda::cublas_handle(earlier) != nullptr);
  BOOST_CHECK(cuda::stream(earlier) != cuda::stream(DeviceSession("cuda")));
});

TENON_TEST(discovery, wrong_ordinals) {
  const std::string reason = GpuContext::unavailable_reason();
  TENON_CHECK_THROWS(DeviceError, GpuContext::open(99), "cuda:99", reason);
  TENON_CHECK_THROWS(DeviceError, GpuContext::open(-1), "cuda:-1", reason);
  TENON_CHECK_THROWS(DeviceError, GpuContext::set_device(99), "cuda:99", reason);
  TENON_CHECK_THROWS(DeviceError, DeviceSession("cuda:99"), "cuda:99", reason);
  BOOST_CHECK_EQUAL(GpuContext::current_device(), 0);
}

TENON_TEST(discovery, wrong_names) {
  for (const std::string name : {"gpu", "", "cuda:", "cuda:0x", "cuda:99999999999", "cpu:0"}) {
    TENON_CHECK_THROWS(DeviceError, Device(name), "'" + name + "'", "cuda:N");
  }
  TENON_CHECK_THROWS(ValueError, Device(std::shared_ptr<BackendDevice>()), "null");
}

TENON_TEST(discovery, only_cuda_has_native_handles) {
  const DeviceSession session("cpu");
  TENON_CHECK_THROWS(DeviceError, cuda::context(session.device()), "cpu", "not a CUDA device");
  TENON_CHECK_THROWS(DeviceError, cuda::stream(session), "not a CUDA device");
  TENON_CHECK_THROWS(DeviceError, cuda::cublas_handle(session), "not a CUDA device");
}

TENON_TEST(discovery, automatic_choice_keeps_its_reason) {
  for (const char* value : std::array<const char*, 3>{nullptr, "", "auto"}) {
    const ScopedVariable variable("TENON_DEVICE", value);
    const DeviceSession session;
    BOOST_CHECK_EQUAL(session.device().is_cpu(), !GpuContext::is_available());
    check_mentions(session.reason(), {GpuContext::is_available() ? "is available" : GpuContext::unavailable_reason()});
  }
}

TENON_TEST(discovery, environment_names_the_device) {
  {
    const ScopedVariable variable("TENON_DEVICE", "cpu");
    const DeviceSession session;
    BOOST_CHECK(session.device().is_cpu());
    check_mentions(session.reason(), {"TENON_DEVICE"});
  }
  for (const char* unusable : {"cuda:99", "tpu"}) {
    const ScopedVariable variable("TENON_DEVICE", unusable);
    TENON_CHECK_THROWS(DeviceError, DeviceSession(), "TENON_DEVICE", unusable);
    BOOST_CHECK(DeviceSession("cpu").device().is_cpu());
  }
}

}  // namespace
}  // namespace tenon::test
