// Against DLPack's own header. dlpack_with_pytorch.py has another library check the versioned struct too.

#include <tenon/dlpack.hpp>

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

#include <dlpack/dlpack.h>

namespace tenon::test {
namespace {

/// Another library's [2, 2] tensor, which counts the calls of its deleter.
struct Foreign : detail::Scope {
  std::array<float, 5> values{9, 0, 1, 2, 3};
  std::array<int64_t, 2> shape{2, 2};
  int deletions = 0;
  DLManagedTensor managed{{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
                          &deletions,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

TENON_TEST(dlpack, describes_a_view_and_keeps_it_alive) {
  const TestSession gpu({}, {.id = "cuda:3"});
  for (const Device& device : {Device::cpu(), gpu.device}) {
    const std::size_t before = device.pool_stats().allocated_bytes;
    Tensor x = ones({4, 3}, {.dtype = float64, .device = device, .requires_grad = true}).t()[Slice{1}];
    DLManagedTensor* const managed = to_dlpack(x);
    const DLTensor& seen = managed->dl_tensor;
    BOOST_CHECK_EQUAL(static_cast<std::byte*>(seen.data) + seen.byte_offset, x.data_ptr());
    x = Tensor();
    BOOST_CHECK_GT(device.pool_stats().allocated_bytes, before);
    BOOST_CHECK_EQUAL(seen.device.device_type, device.is_cpu() ? kDLCPU : kDLCUDA);
    BOOST_CHECK_EQUAL(seen.device.device_id, device.is_cpu() ? 0 : 3);
    BOOST_CHECK(seen.dtype.code == kDLFloat && seen.dtype.bits == 64 && seen.dtype.lanes == 1);
    BOOST_REQUIRE_EQUAL(seen.ndim, 2);
    BOOST_CHECK_EQUAL(Shape({seen.shape[0], seen.shape[1]}), Shape({2, 4}));
    BOOST_CHECK_EQUAL(Strides({seen.strides[0], seen.strides[1]}), Strides({1, 3}));
    managed->deleter(managed);
    BOOST_CHECK_EQUAL(device.pool_stats().allocated_bytes, before);
  }
}

TENON_TEST(dlpack, takes_a_tensor_over) {
  const DeviceSession session("cpu");
  Foreign foreign;
  Tensor x = from_dlpack(&foreign.managed);
  check_values(x.mul_(2), {0, 2, 4, 6});
  BOOST_CHECK_EQUAL(foreign.values[4], 6);
  std::array<int64_t, 2> strides{1, 2};
  DLManagedTensor again = foreign.managed;
  again.dl_tensor.strides = strides.data();
  check_values(x.add_(from_dlpack(&again)), {0, 6, 6, 12});
  BOOST_CHECK_EQUAL(foreign.deletions, 1);
  x = Tensor();
  BOOST_CHECK_EQUAL(foreign.deletions, 2);
  foreign.managed.deleter = nullptr;
  check_values(from_dlpack(&foreign.managed), {0, 6, 6, 12});
}

TENON_TEST(dlpack, complex_numbers) {
  for (const DType dtype : {complex64, complex128}) {
    const Tensor z = ones({2}, {.dtype = dtype, .device = Device::cpu()});
    DLManagedTensor* lent = to_dlpack(z);
    BOOST_CHECK(lent->dl_tensor.dtype.code == kDLComplex && lent->dl_tensor.dtype.bits == 8 * element_size(dtype));
    const Tensor back = from_dlpack(lent);
    BOOST_CHECK(back.dtype() == dtype && back.data_ptr() == z.data_ptr());
  }
}

TENON_BACKEND_TEST(dlpack, round_trips) {
  if (session.device().id() == "test:0")
    return TENON_CHECK_THROWS(DeviceError, to_dlpack(ones({1})), "test:0", "cpu()");
  for (const DType dtype : all_dtypes) {
    const Tensor x = arange(6).to(dtype).view({2, 3});
    for (const Tensor& view : {x, x.t(), x[1][2], x[0].expand({2, 3}), x.slice(1, 0, 0)}) {
      for (const Tensor& back : {from_dlpack(to_dlpack(view)), from_dlpack(to_dlpack_versioned(view))}) {
        BOOST_CHECK(back.dtype() == dtype && back.device() == session.device());
        BOOST_CHECK(view.numel() == 0 || back.data_ptr() == view.data_ptr());
        check_close(back, view, exact);
      }
    }
  }
  const Tensor x = zeros({2});
  from_dlpack(to_dlpack(x)).add_(1);
  check_values(x, {1, 1});
}

TENON_TEST(dlpack, read_only_tensors_stay_so) {
  const DeviceSession session("cpu");
  const std::array<float, 2> constants{1, 2};
  const Tensor x = from_blob(constants.data(), {2});
  TENON_CHECK_THROWS(ValueError, to_dlpack(x), "read-only", "to_dlpack_versioned");
  TENON_CHECK_THROWS(ValueError, from_dlpack(to_dlpack_versioned(x)).zero_(), "read-only");
}

TENON_TEST(dlpack, what_is_refused_stays_the_callers) {
  const auto import_after = [](void (*change)(DLTensor&)) {
    Foreign foreign;
    change(foreign.managed.dl_tensor);
    try {
      from_dlpack(&foreign.managed);
    } catch (const Error&) {
      BOOST_CHECK_EQUAL(foreign.deletions, 0);
      throw;
    }
  };
  TENON_CHECK_THROWS(DTypeError, import_after([](DLTensor& x) { x.dtype.code = kDLComplex; }), "code 5", "32 bits");
  TENON_CHECK_THROWS(DTypeError, import_after([](DLTensor& x) { x.dtype.lanes = 4; }), "4 lanes");
  TENON_CHECK_THROWS(DeviceError, import_after([](DLTensor& x) { x.device.device_type = kDLMetal; }), "type 8");
  TENON_CHECK_THROWS(DeviceError, import_after([](DLTensor& x) { x.device = {kDLCUDA, 99}; }), "cuda:99");
  TENON_CHECK_THROWS(ValueError, import_after([](DLTensor& x) { x.shape = nullptr; }), "no shape");
  TENON_CHECK_THROWS(ValueError, import_after([](DLTensor& x) { x.data = nullptr; }), "null");
  TENON_CHECK_THROWS(ValueError, import_after([](DLTensor& x) { x.byte_offset = 1; }), "aligned");
  TENON_CHECK_THROWS(ValueError, from_dlpack(static_cast<DLManagedTensor*>(nullptr)), "null");
  alignas(8) std::array<std::uint32_t, 32> newer{2, 1};  // Only the version's place is known.
  TENON_CHECK_THROWS(ValueError, from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(newer.data())), "2.1");
  const Tensor x = ones({1}, {.device = Device::cpu()});
  TENON_CHECK_THROWS(CompileError, frozen([&] { static_cast<void>(to_dlpack(x)); })(), "to_dlpack");
}

}  // namespace
}  // namespace tenon::test
