// Tensors over the host program's memory, and the host program's way into a tensor's.

#include "autograd/host_access.hpp"
#include "autograd/host_writes.hpp"
#include "autograd/tensor_impl.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "runtime/session.hpp"

#include <tenon/from_blob.hpp>

#include <algorithm>
#include <bit>

namespace tenon {
namespace detail {
namespace {

/// How many elements lie from the first to the last. Kernels write positions in any order, so none may meet another,
/// except along a zero stride, which ops know to be read-only.
std::int64_t checked_blob_reach(const char* op, const Shape& shape, const Strides& strides) {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) steps.emplace_back(strides[axis], shape[axis]);
  }
  std::ranges::sort(steps);
  constexpr std::int64_t most = INT64_MAX / 16;
  std::int64_t reach = 1;
  for (const auto& [stride, size] : steps) {
    if (stride < 0)
      fail<ValueError>("{}: strides {} are negative; wrap the memory forwards and flip() the tensor", op, strides);
    if (stride < reach)
      fail<ValueError>("{}: strides {} make the rows of shape {} overlap; copy it first", op, strides, shape);
    if (stride > (most - reach) / (size - 1)) {
      fail<ValueError>("{}: strides {} of shape {} reach beyond any memory", op, strides, shape);
    }
    reach += stride * (size - 1);
  }
  return reach;
}

void check_blob_address(const char* op, const DeviceState& device, const Storage::ExternalMemory& external) {
  const std::size_t element = element_size(external.dtype);
  if (external.address == nullptr) fail<ValueError>("{}: the pointer is null", op);
  if (const std::size_t excess = std::bit_cast<std::uintptr_t>(external.address) % element; excess != 0) {
    fail<ValueError>("{}: {} needs an address aligned to {} bytes, and this one is {} past that", op, external.dtype,
                     element, excess);
  }
  if (!device.backend().can_address(external.address) ||
      !device.backend().can_address(external.address + external.bytes - 1)) {
    fail<ValueError>("{}: these {} are not memory of {}; name the device that they are on", op,
                     byte_text(external.bytes), device.id());
  }
}

/// It runs in a destructor, where nothing may be thrown.
std::function<void()> guarded_deleter(const std::function<void(void*)>& deleter, void* data) {
  if (!deleter) return {};
  return [deleter, data] {
    try {
      deleter(data);
    } catch (const std::exception& error) {
      warn(text("the deleter of a tensor threw: {}", error.what()));
    }
  };
}

}  // namespace

Tensor wrap_memory(const char* op, const Blob& blob, const Shape& shape, const BlobOptions& options) {
  refuse_in_frozen_step(op);
  const std::optional<DType>& pointee = blob.pointee;
  if (!pointee && !options.dtype) fail<DTypeError>("{}: the pointer's type names no dtype; give the option dtype", op);
  const DType dtype = options.dtype ? *options.dtype : *pointee;
  if (pointee && dtype != *pointee) {
    fail<DTypeError>("{}: the pointer is to {}, not {}; cast it to void* to read its bytes so", op, *pointee, dtype);
  }
  if (options.requires_grad && !is_inexact(dtype)) {
    fail<DTypeError>("{}: only floating and complex tensors have gradients, and this one is {}", op, dtype);
  }
  const std::int64_t count = checked_count(op, shape);
  Strides strides = options.strides.value_or(contiguous_strides(shape));
  if (strides.size() != shape.size()) fail<ShapeError>("{}: strides {} do not match shape {}", op, strides, shape);

  DeviceState& device = options.device ? options.device->state() : host_device();
  Queue& queue = device.is_host() ? device.queue(0) : current_session().stream_context(device).queue();
  auto* const data = static_cast<std::byte*>(const_cast<void*>(blob.data));
  Storage::ExternalMemory external{
      data, 0, dtype, guarded_deleter(options.deleter, data), blob.is_counted, blob.is_read_only};
  // Made first, so that nothing can fail once the storage has taken the deleter.
  Tensor tensor = make_tensor({{}, shape, contiguous_strides(shape), 0, dtype});
  TensorImpl& impl = tensor.impl();
  impl.requires_grad = options.requires_grad;
  if (count == 0) {
    impl.view.storage = make_storage(device, 0, queue);
  } else {
    external.bytes = checked_blob_reach(op, shape, strides) * element_size(dtype);
    check_blob_address(op, device, external);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) impl.view.strides[axis] = strides[axis];
    }
    impl.view.storage = Storage::borrow(device, queue, external);
    impl.view.offset = (external.address - impl.view.storage->data()) / static_cast<std::int64_t>(element_size(dtype));
  }
  if (external.deleter) external.deleter();
  return tensor;
}

}  // namespace detail

void* Tensor::address(std::optional<DType> expected, bool writes, bool as_span) const {
  using detail::fail;
  const char* op = as_span ? "span" : "data_ptr";
  detail::refuse_in_frozen_step(op);
  const detail::View& view = impl().view;
  if (expected && *expected != view.dtype) fail<DTypeError>("{}: the tensor is {}, not {}", op, view.dtype, *expected);
  if (expected && writes && view.storage->is_read_only()) {
    fail<ValueError>("{}: the tensor is read-only; ask for const elements", op);
  }
  detail::DeviceState& device = *view.device();
  if (as_span && !device.is_host()) {
    fail<DeviceError>("span: the tensor is on {}; use cpu() for a copy, or data_ptr() for its address", device.id());
  }
  if (as_span && !view.is_contiguous()) {
    fail<ValueError>("span: shape {} with strides {} is not contiguous; use contiguous(), or data_ptr() and strides()",
                     view.shape, view.strides);
  }
  detail::note_host_access(*this);
  const detail::HostRead reading(op);
  if (detail::modes.recorder != nullptr)
    detail::modes.recorder->before_host_access(detail::current_session(), view.storage);
  detail::Claimant::settle(view.storage->claims.load());
  if (writes) detail::before_lending_for_writes(view);
  view.storage->expose(view.dtype);
  if (!device.is_host()) {
    detail::Queue& queue = detail::current_session().stream_context(device).queue();
    writes ? view.storage->before_write(queue) : view.storage->before_read(queue);
  }
  return view.word().pointer();
}

}  // namespace tenon
