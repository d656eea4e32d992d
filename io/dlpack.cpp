// DLPack's structs are restated here: their layout is fixed, and distributions still ship a header without the
// versioned one.

#include <tenon/dlpack.hpp>

#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"
#include "runtime/recorder.hpp"

#include <tenon/from_blob.hpp>

#include <algorithm>

namespace tenon {
namespace detail::dlpack {
namespace {

enum DeviceType : std::int32_t { Cpu = 1, Cuda = 2, CudaPinned = 3, CudaManaged = 13 };
enum TypeCode : std::uint8_t {
  Signed = 0,
  Unsigned = 1,
  Real = 2,
  Brain = 4,
  Complex = 5,
  Truth = 6,
  E4M3FN = 10,
  E5M2 = 12
};
constexpr std::uint64_t read_only_flag = 1;

struct Description {
  void* data;
  DeviceType device_type = Cpu;
  std::int32_t ordinal;
  std::int32_t rank;
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  ///< Null if contiguous.
  std::uint64_t byte_offset;
};

struct Legacy {
  Description tensor{};
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {
  std::uint32_t major = 1;
  std::uint32_t minor = 1;  // The first with float8.
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Description tensor{};
};

TypeCode code_of(DType dtype) {
  if (is_float8(dtype)) return dtype == float8_e5m2 ? E5M2 : E4M3FN;
  if (is_floating_point(dtype)) return dtype == bfloat16 ? Brain : Real;
  if (is_complex(dtype)) return Complex;
  if (dtype == bool_) return Truth;
  return traits_of(dtype).category == DTypeClass::Unsigned ? Unsigned : Signed;
}

DType dtype_in(const Description& tensor) {
  for (const DTypeTraits& row : dtype_table) {
    if (tensor.lanes == 1 && tensor.code == code_of(row.dtype) && tensor.bits == 8 * row.bytes) return row.dtype;
  }
  fail<DTypeError>("from_dlpack: Tenon has no dtype for type code {} with {} bits and {} lanes; convert it first",
                   int{tensor.code}, tensor.bits, tensor.lanes);
}

Device device_in(const Description& tensor) {
  if (tensor.device_type == Cpu || tensor.device_type == CudaPinned) return Device::cpu();
  if (tensor.device_type == Cuda || tensor.device_type == CudaManaged) return GpuContext::open(tensor.ordinal);
  fail<DeviceError>("from_dlpack: device type {} is neither the CPU nor CUDA; move the tensor first",
                    int{tensor.device_type});
}

template <class Managed>
Managed* lend(const Tensor& x) {
  struct Lent {
    View view;
    Managed managed;
  };
  refuse_in_frozen_step("to_dlpack");
  auto lent = std::make_unique<Lent>(Lent{view_of(x)});
  View& view = lent->view;
  constexpr std::string_view prefix = "cuda:";
  const std::string& id = view.device()->id();
  const bool is_host = view.device()->is_host();
  if (!is_host && !id.starts_with(prefix)) fail<DeviceError>("to_dlpack: DLPack has no name for {}; use cpu()", id);
  lent->managed.tensor = {.data = x.data_ptr(),
                          .device_type = is_host ? Cpu : Cuda,
                          .ordinal = is_host ? 0 : std::stoi(id.substr(prefix.size())),
                          .rank = static_cast<std::int32_t>(view.shape.size()),
                          .code = code_of(view.dtype),
                          .bits = static_cast<std::uint8_t>(8 * element_size(view.dtype)),
                          .lanes = 1,
                          .shape = view.shape.data(),
                          .strides = view.strides.data(),
                          .byte_offset = 0};
  if (view.numel() == 0) lent->managed.tensor.data = nullptr;
  lent->managed.context = lent.get();
  lent->managed.deleter = [](Managed* managed) { delete static_cast<Lent*>(managed->context); };
  return &lent.release()->managed;
}

template <class Managed>
Tensor take(Managed& managed, bool is_read_only) {
  const Description& tensor = managed.tensor;
  if (tensor.rank < 0 || (tensor.rank > 0 && tensor.shape == nullptr)) {
    fail<ValueError>("from_dlpack: a tensor of rank {} has no shape", tensor.rank);
  }
  Shape shape;
  shape.append(std::span(tensor.shape, tensor.rank));
  BlobOptions options{.dtype = dtype_in(tensor), .device = device_in(tensor)};
  if (tensor.strides != nullptr) options.strides.emplace().append(std::span(tensor.strides, tensor.rank));
  if (managed.deleter != nullptr) options.deleter = [&managed](void* /*data*/) { managed.deleter(&managed); };
  const void* first = tensor.data != nullptr ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  return wrap_memory("from_dlpack", {.data = first, .is_read_only = is_read_only, .is_counted = true}, shape, options);
}

template <class Managed>
Managed& restated(void* managed) {
  if (managed == nullptr) fail<ValueError>("from_dlpack: the pointer is null");
  return *static_cast<Managed*>(managed);
}

}  // namespace
}  // namespace detail::dlpack

namespace dlpack = detail::dlpack;

DLManagedTensor* to_dlpack(const Tensor& x) {
  if (detail::view_of(x).storage->is_read_only()) {
    detail::fail<ValueError>("to_dlpack: the tensor is read-only; use to_dlpack_versioned, or clone() it");
  }
  return reinterpret_cast<DLManagedTensor*>(dlpack::lend<dlpack::Legacy>(x));
}

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x) {
  auto* const managed = dlpack::lend<dlpack::Versioned>(x);
  if (detail::view_of(x).storage->is_read_only()) managed->flags = dlpack::read_only_flag;
  return reinterpret_cast<DLManagedTensorVersioned*>(managed);
}

Tensor from_dlpack(DLManagedTensor* managed) { return dlpack::take(dlpack::restated<dlpack::Legacy>(managed), false); }

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  auto& given = dlpack::restated<dlpack::Versioned>(managed);
  if (given.major != 1) {
    detail::fail<ValueError>("from_dlpack: the tensor is of DLPack {}.{}; ask its library for version 1", given.major,
                             given.minor);
  }
  return dlpack::take(given, (given.flags & dlpack::read_only_flag) != 0);
}

}  // namespace tenon
