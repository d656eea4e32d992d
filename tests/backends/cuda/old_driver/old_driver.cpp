// Stands in for the NVIDIA driver of a machine whose one card has compute capability 7.5.

#include <cuda.h>

#include <string_view>

namespace {

template <class T>
CUresult answer(T* place, T value) {
  *place = value;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return answer(bytes, size_t{1} << 34U); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  return answer(name + std::string_view("an old card").copy(name, length - 1), '\0');
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return answer(value, 7);
  return answer(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 5 : 32);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
