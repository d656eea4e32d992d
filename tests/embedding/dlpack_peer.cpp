// Tenon's side of dlpack_with_pytorch.py, for ctypes. A function that fails returns null and leaves a message.

#include <tenon/cuda_handles.hpp>
#include <tenon/dlpack.hpp>
#include <tenon/tenon.hpp>

namespace tn = tenon;

namespace {

std::string last_error;

template <class Action>
void* or_null(const Action& action) noexcept {
  try {
    return action();
  } catch (const std::exception& error) {
    last_error = error.what();
    return nullptr;
  }
}

}  // namespace

extern "C" {

const char* peer_error() { return last_error.c_str(); }
void* peer_open(const char* device) {
  return or_null([&] { return new tn::DeviceSession(device); });
}
void peer_close(tn::DeviceSession* session) { delete session; }
void* peer_use_stream(tn::DeviceSession* session, CUstream_st* stream) {
  return or_null([&] {
    tn::cuda::set_stream(*session, stream);
    return session;
  });
}
std::size_t peer_allocated_bytes(const tn::DeviceSession* session) {
  return session->device().pool_stats().allocated_bytes;
}

void* peer_import(void* managed, bool versioned) {
  return or_null([&] {
    return new tn::Tensor(versioned ? tn::from_dlpack(static_cast<DLManagedTensorVersioned*>(managed))
                                    : tn::from_dlpack(static_cast<DLManagedTensor*>(managed)));
  });
}
void* peer_export(const tn::Tensor* x, bool versioned) {
  return or_null([&] { return versioned ? static_cast<void*>(tn::to_dlpack_versioned(*x)) : tn::to_dlpack(*x); });
}
void* peer_double_in_place(const tn::Tensor* x) {
  return or_null([&] { return new tn::Tensor(x->mul_(2)); });
}
/// New elements of Tenon's, seen through strides and an offset: `x.clone()[1:].t()`.
void* peer_copy_and_view(const tn::Tensor* x) {
  return or_null([&] { return new tn::Tensor(x->clone().slice(0, 1).t()); });
}
void* peer_as_float64(const tn::Tensor* x) {
  return or_null([&] { return new tn::Tensor(x->to(tn::float64)); });
}
void peer_drop(const tn::Tensor* x) { delete x; }
}
