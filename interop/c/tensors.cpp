// The C API's tensors, ops and gradients.

#include "autograd/tensor_impl.hpp"
#include "core/layout.hpp"
#include "interop/c/boundary.hpp"
#include "runtime/primitives.hpp"
#include "runtime/recorder.hpp"

#include <tenon/autograd.hpp>
#include <tenon/from_blob.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/losses.hpp>
#include <tenon/ops/maps.hpp>

#include <algorithm>
#include <cstring>

namespace tenon::detail::c_api {
namespace {

static_assert(TENON_MAX_RANK == max_rank);

struct DTypeCode {
  tenon_dtype code;
  DType dtype;
};

constexpr auto dtype_codes = std::to_array<DTypeCode>({
    {TENON_BOOL, bool_},
    {TENON_UINT8, uint8},
    {TENON_INT8, int8},
    {TENON_INT16, int16},
    {TENON_INT32, int32},
    {TENON_UINT32, uint32},
    {TENON_INT64, int64},
    {TENON_FLOAT8_E4M3FN, float8_e4m3fn},
    {TENON_FLOAT8_E5M2, float8_e5m2},
    {TENON_FLOAT16, float16},
    {TENON_BFLOAT16, bfloat16},
    {TENON_FLOAT32, float32},
    {TENON_FLOAT64, float64},
    {TENON_COMPLEX64, complex64},
    {TENON_COMPLEX128, complex128},
});

DType dtype_from(tenon_dtype code) {
  const auto found = std::ranges::find(dtype_codes, code, &DTypeCode::code);
  if (found == dtype_codes.end()) fail<DTypeError>("{} is no dtype; use a constant such as TENON_FLOAT32", code);
  return found->dtype;
}

template <class List = Shape>
List list_from(int rank, const std::int64_t* values, const char* name) {
  if (rank < 0 || rank > TENON_MAX_RANK) fail<ShapeError>("rank {} is not from 0 to {}", rank, max_rank);
  List list;
  list.append(required(values, rank, name));
  return list;
}

/// For a function whose result is the tensor that `make` returns.
template <class Make>
tenon_status giving(const char* op, tenon_tensor** result, const Make& make) {
  return guarded(op, [&] {
    required(result, "the result's address");
    *result = new_handle(tenon_tensor{make()});
  });
}

template <class T>
Tensor wrapped(T* data, tenon_dtype dtype, int rank, const std::int64_t* shape, const std::int64_t* strides,
               const char* device) {
  BlobOptions options{.dtype = dtype_from(dtype)};
  if (strides != nullptr) options.strides = list_from(rank, strides, "strides");
  if (device != nullptr) options.device = Device(device);
  return from_blob(data, list_from(rank, shape, "shape"), options);
}

Tensor seed_of(const tenon_tensor* seed) { return seed != nullptr ? tensor_of(seed, "seed") : Tensor(); }

void check_flags(int flags, int allowed) {
  if ((flags & ~allowed) != 0) fail<ValueError>("it does not take the flags {}", flags & ~allowed);
}

}  // namespace

tenon_dtype code_of(DType dtype) {
  const auto found = std::ranges::find(dtype_codes, dtype, &DTypeCode::dtype);
  if (found == dtype_codes.end()) fail<DTypeError>("the C API has no {}", dtype);
  return found->code;
}

extern "C" {

TENON_C_API tenon_status tenon_tensor_wrap(void* data, tenon_dtype dtype, int rank, const std::int64_t* shape,
                                           const std::int64_t* strides, const char* device, tenon_tensor** tensor) {
  return giving(__func__, tensor, [&] { return wrapped(data, dtype, rank, shape, strides, device); });
}

TENON_C_API tenon_status tenon_tensor_wrap_const(const void* data, tenon_dtype dtype, int rank,
                                                 const std::int64_t* shape, const std::int64_t* strides,
                                                 const char* device, tenon_tensor** tensor) {
  return giving(__func__, tensor, [&] { return wrapped(data, dtype, rank, shape, strides, device); });
}

TENON_C_API tenon_status tenon_tensor_create(const void* values, tenon_dtype dtype, int rank, const std::int64_t* shape,
                                             tenon_tensor** tensor) {
  return giving(__func__, tensor, [&] {
    const Shape sizes = list_from(rank, shape, "shape");
    const DType type = dtype_from(dtype);
    const std::int64_t count = checked_count("shape", sizes);
    if (values == nullptr || count == 0) return zeros(sizes, {.dtype = type});
    const Unrecorded at_once;
    const View host = current_session().allocate(host_device(), sizes, type);
    std::memcpy(host.word().pointer(), values, count * element_size(type));
    return make_tensor(host).to(DeviceSession::current().device());
  });
}

TENON_C_API tenon_status tenon_tensor_describe(const tenon_tensor* tensor, tenon_tensor_info* info) {
  return guarded(__func__, [&] {
    const Tensor x = tensor_of(tensor);
    *required(info, "info") = {.dtype = code_of(x.dtype()),
                               .rank = static_cast<int>(x.dim()),
                               .requires_grad = x.requires_grad() ? 1 : 0,
                               .count = x.numel(),
                               .device = x.device().id().c_str()};
    std::ranges::copy(x.shape(), info->shape);
    std::ranges::copy(x.strides(), info->strides);
  });
}

TENON_C_API tenon_status tenon_tensor_data(const tenon_tensor* tensor, void** data) {
  return guarded(__func__, [&] { *required(data, "data") = tensor_of(tensor).data_ptr(); });
}

TENON_C_API tenon_status tenon_tensor_read(const tenon_tensor* tensor, tenon_dtype dtype, std::int64_t count,
                                           void* values) {
  return guarded(__func__, [&] {
    const Tensor x = tensor_of(tensor);
    const DType type = dtype_from(dtype);
    if (count != x.numel()) fail<ShapeError>("shape {} has {} elements, not {}", x.shape(), x.numel(), count);
    if (count == 0) return;
    required(values, "values");
    const HostRead reading("tenon_tensor_read");
    // `values` may be the very memory that the tensor wraps.
    const View& view = view_of(x);
    read_values(view.storage->is_exposed() ? copied(view, type) : view, values, type);
  });
}

TENON_C_API tenon_status tenon_tensor_item(const tenon_tensor* tensor, double* value) {
  return guarded(__func__, [&] { *required(value, "value") = tensor_of(tensor).item<double>(); });
}

TENON_C_API tenon_status tenon_tensor_copy(tenon_tensor* destination, const tenon_tensor* source) {
  return guarded(__func__, [&] {
    const NoGrad no_grad;
    tensor_of(destination, "destination").copy_(tensor_of(source, "source"));
  });
}

TENON_C_API tenon_status tenon_to(const tenon_tensor* x, tenon_dtype dtype, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").to(dtype_from(dtype)); });
}

TENON_C_API tenon_status tenon_reshape(const tenon_tensor* x, int rank, const std::int64_t* shape,
                                       tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").reshape(list_from(rank, shape, "shape")); });
}

TENON_C_API tenon_status tenon_permute(const tenon_tensor* x, int rank, const std::int64_t* axes,
                                       tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").permute(list_from<Axes>(rank, axes, "axes")); });
}

TENON_C_API tenon_status tenon_detach(const tenon_tensor* x, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").detach(); });
}

TENON_C_API tenon_status tenon_add(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(a, "a") + tensor_of(b, "b"); });
}

TENON_C_API tenon_status tenon_sub(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(a, "a") - tensor_of(b, "b"); });
}

TENON_C_API tenon_status tenon_mul(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(a, "a") * tensor_of(b, "b"); });
}

TENON_C_API tenon_status tenon_div(const tenon_tensor* a, const tenon_tensor* b, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(a, "a") / tensor_of(b, "b"); });
}

TENON_C_API tenon_status tenon_scale(const tenon_tensor* x, double factor, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x") * factor; });
}

TENON_C_API tenon_status tenon_sum(const tenon_tensor* x, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").sum(); });
}

TENON_C_API tenon_status tenon_mean(const tenon_tensor* x, tenon_tensor** result) {
  return giving(__func__, result, [&] { return tensor_of(x, "x").mean(); });
}

TENON_C_API tenon_status tenon_mse_loss(const tenon_tensor* input, const tenon_tensor* target, tenon_tensor** result) {
  return giving(__func__, result, [&] { return mse_loss(tensor_of(input, "input"), tensor_of(target, "target")); });
}

TENON_C_API tenon_status tenon_cross_entropy(const tenon_tensor* logits, const tenon_tensor* target,
                                             tenon_tensor** result) {
  return giving(__func__, result,
                [&] { return cross_entropy(tensor_of(logits, "logits"), tensor_of(target, "target")); });
}

TENON_C_API tenon_status tenon_tensor_set_requires_grad(tenon_tensor* tensor, int required) {
  return guarded(__func__, [&] { tensor_of(tensor).requires_grad_(required != 0); });
}

TENON_C_API tenon_status tenon_tensor_grad(const tenon_tensor* tensor, tenon_tensor** gradient) {
  return giving(__func__, gradient, [&] {
    Tensor found = tensor_of(tensor).grad();
    if (!found.defined())
      fail<AutogradError>("the tensor has no gradient; make it require one, then call tenon_backward");
    return found;
  });
}

TENON_C_API tenon_status tenon_tensor_zero_grad(tenon_tensor* tensor) {
  return guarded(__func__, [&] { tensor_of(tensor).set_grad({}); });
}

TENON_C_API tenon_status tenon_backward(const tenon_tensor* output, const tenon_tensor* seed, int flags) {
  return guarded(__func__, [&] {
    check_flags(flags, TENON_RETAIN_GRAPH);
    tensor_of(output, "output").backward({.gradient = seed_of(seed), .retain_graph = flags != 0});
  });
}

TENON_C_API tenon_status tenon_grad(const tenon_tensor* output, const tenon_tensor* seed, tenon_tensor* const* inputs,
                                    std::size_t count, int flags, tenon_tensor** gradients) {
  return guarded(__func__, [&] {
    check_flags(flags, TENON_RETAIN_GRAPH | TENON_CREATE_GRAPH);
    const std::span<tenon_tensor*> results = required(gradients, count, "gradients");
    GradOptions options{.retain_graph = flags != 0, .create_graph = (flags & TENON_CREATE_GRAPH) != 0};
    if (seed != nullptr) options.grad_outputs = {seed_of(seed)};
    give_tensors(grad(tensor_of(output, "output"), tensors_of(inputs, count, "inputs"), options), results);
  });
}
}

}  // namespace tenon::detail::c_api
