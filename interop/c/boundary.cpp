// The C API's table of handles, and its errors.

#include "interop/c/boundary.hpp"

#include "core/fork.hpp"

#include <cxxabi.h>
#include <pthread.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <unordered_map>

namespace tenon::detail::c_api {
namespace {

struct HandleTable {
  struct Entry {
    const char* kind;
    std::shared_ptr<void> object;
    std::uint64_t references = 1;
  };

  Entry& at(const void* handle, const char* name) {
    const auto found = entries.find(required(handle, name));
    if (found == entries.end()) fail<ValueError>("{} has been freed, or was never a handle", name);
    return found->second;
  }

  std::mutex& mutex = new_fork_safe_mutex();
  std::unordered_map<const void*, Entry> entries;
  std::uintptr_t last = std::uintptr_t{0x7e} << 56;  ///< No address or small number is ever a handle.
};

HandleTable& handle_table() {
  static auto* const table = new HandleTable;  // Never destroyed: hosts free handles in their exit handlers.
  return *table;
}

/// Through a key, because a host's exit handlers may fail after thread-local objects have gone.
pthread_key_t message_key() noexcept {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, std::free);
    return made;
  }();
  return key;
}

/// Without memory for the message, it is left empty.
tenon_status report(tenon_status status, const char* op, const char* message) noexcept {
  char* joined = nullptr;
  if (asprintf(&joined, "%s%s%s", op, *op != '\0' ? ": " : "", message) < 0) joined = nullptr;
  std::free(pthread_getspecific(message_key()));
  pthread_setspecific(message_key(), joined);
  return status;
}

template <class Exception>
bool is_a(const std::exception& error) noexcept {
  return dynamic_cast<const Exception*>(&error) != nullptr;
}

tenon_status status_of(const std::exception& error) noexcept {
  if (is_a<ValueError>(error)) return TENON_VALUE_ERROR;
  if (is_a<ShapeError>(error)) return TENON_SHAPE_ERROR;
  if (is_a<DTypeError>(error)) return TENON_DTYPE_ERROR;
  if (is_a<IndexError>(error)) return TENON_INDEX_ERROR;
  if (is_a<OutOfMemory>(error) || is_a<std::bad_alloc>(error)) return TENON_OUT_OF_MEMORY;
  if (is_a<DeviceError>(error)) return TENON_DEVICE_ERROR;
  if (is_a<AutogradError>(error)) return TENON_AUTOGRAD_ERROR;
  if (is_a<CompileError>(error)) return TENON_COMPILE_ERROR;
  if (is_a<FileError>(error)) return TENON_FILE_ERROR;
  return TENON_OTHER_ERROR;
}

}  // namespace

tenon_status status_of_exception(const char* op) {
  try {
    throw;
  } catch (const HostFailure& failure) {
    return failure.status;
  } catch (const std::exception& error) {
    return report(status_of(error), op, error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // A cancelled thread must go on unwinding.
  } catch (...) {
    return report(TENON_OTHER_ERROR, op, "a function of the host threw an unknown exception");
  }
}

void* add_handle(const char* kind, std::shared_ptr<void> object) {
  HandleTable& table = handle_table();
  const std::scoped_lock lock(table.mutex);
  auto* handle = std::bit_cast<void*>(table.last += alignof(std::max_align_t));
  table.entries.emplace(handle, HandleTable::Entry{kind, std::move(object)});
  return handle;
}

std::shared_ptr<void> find_handle(const char* kind, const void* handle, const char* name) {
  HandleTable& table = handle_table();
  const std::scoped_lock lock(table.mutex);
  const HandleTable::Entry& entry = table.at(handle, name);
  if (entry.kind != kind) fail<ValueError>("{} must be a tenon_{}, but is a tenon_{}", name, kind, entry.kind);
  return entry.object;
}

Tensor tensor_of(const tenon_tensor* handle, const char* name) { return object_of(handle, name)->tensor; }

TensorList tensors_of(tenon_tensor* const* handles, std::size_t count, const char* name) {
  TensorList tensors;
  for (const tenon_tensor* handle : required(handles, count, name)) {
    tensors.push_back(tensor_of(handle, text("{}[{}]", name, tensors.size()).c_str()));
  }
  return tensors;
}

void give_tensors(const std::vector<Tensor>& tensors, std::span<tenon_tensor*> handles) {
  std::vector<std::unique_ptr<tenon_tensor, tenon_status (*)(const void*)>> made;
  made.reserve(tensors.size());
  for (const Tensor& x : tensors) made.emplace_back(x.defined() ? new_handle(tenon_tensor{x}) : nullptr, tenon_free);
  for (std::size_t i = 0; i < made.size(); ++i) handles[i] = made[i].release();
}

extern "C" {

TENON_C_API const char* tenon_last_error() {
  const void* message = pthread_getspecific(message_key());
  return message != nullptr ? static_cast<const char*>(message) : "";
}

TENON_C_API tenon_status tenon_fail(tenon_status status, const char* message) {
  return report(status, "", message != nullptr ? message : "");
}

TENON_C_API tenon_status tenon_free(const void* handle) {
  if (handle == nullptr) return TENON_OK;
  return guarded(__func__, [&] {
    std::shared_ptr<void> last;  // Destroyed after the lock has gone, since that may wait for a device.
    HandleTable& table = handle_table();
    const std::scoped_lock lock(table.mutex);
    HandleTable::Entry& entry = table.at(handle, "handle");
    if (--entry.references > 0) return;
    last = std::move(entry.object);
    table.entries.erase(handle);
  });
}

TENON_C_API tenon_status tenon_retain(const void* handle) {
  return guarded(__func__, [&] {
    HandleTable& table = handle_table();
    const std::scoped_lock lock(table.mutex);
    ++table.at(handle, "handle").references;
  });
}
}

}  // namespace tenon::detail::c_api
