#pragma once

// What every function of the C API does: it checks its pointers, looks up its handles, and catches.

#include "core/fail.hpp"

#include <tenon/tenon.h>
#include <tenon/tensor.hpp>

#include <memory>
#include <span>

namespace tenon::detail::c_api {

/// For use in a handler: sets the thread's message, and gives the status of the exception.
tenon_status status_of_exception(const char* op);

/// The failure of a function of the host, which has set the message itself.
struct HostFailure {
  tenon_status status;
};

template <class Body>
tenon_status guarded(const char* op, const Body& body) {
  try {
    body();
    return TENON_OK;
  } catch (...) {
    return status_of_exception(op);
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail<ValueError>("{} is null", name);
  return pointer;
}

/// The pointer may be null if there are no elements.
template <class T>
std::span<T> required(T* first, std::size_t count, const char* name) {
  return {count == 0 ? first : required(first, name), count};
}

/// Each handle type of tenon.h is defined as a struct with the `kind` that messages call it by.
void* add_handle(const char* kind, std::shared_ptr<void> object);
std::shared_ptr<void> find_handle(const char* kind, const void* handle, const char* name);

template <class Object>
Object* new_handle(Object object) {
  return static_cast<Object*>(add_handle(Object::kind, std::make_shared<Object>(std::move(object))));
}

/// Shares the object, so that it survives the call even if a callback or another thread frees its handle.
template <class Object>
std::shared_ptr<Object> object_of(const Object* handle, const char* name = Object::kind) {
  return std::static_pointer_cast<Object>(find_handle(Object::kind, handle, name));
}

Tensor tensor_of(const tenon_tensor* handle, const char* name = "tensor");
TensorList tensors_of(tenon_tensor* const* handles, std::size_t count, const char* name);
/// Writes all handles or none. An undefined tensor gets a null one.
void give_tensors(const std::vector<Tensor>& tensors, std::span<tenon_tensor*> handles);

tenon_dtype code_of(DType dtype);

}  // namespace tenon::detail::c_api

struct tenon_tensor {
  static constexpr char kind[] = "tensor";
  tenon::Tensor tensor;
};
