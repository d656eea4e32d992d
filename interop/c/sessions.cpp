// The C API's sessions, settings and compiled steps.

#include "backends/version.hpp"
#include "interop/c/boundary.hpp"
#include "runtime/modes.hpp"

#include <tenon/compile.hpp>
#include <tenon/session.hpp>

struct tenon_session {
  static constexpr char kind[] = "session";
  tenon::DeviceSession session;
};

struct tenon_step {
  using Function = tenon_status (*)(void* context);

  static void call(Function function, void* context) {
    if (const tenon_status status = function(context); status != TENON_OK) {
      throw tenon::detail::c_api::HostFailure{status};
    }
  }

  static constexpr char kind[] = "step";
  tenon::Compiled<decltype(&call)> compiled = tenon::compile(&call);
};

namespace tenon::detail::c_api {
extern "C" {

TENON_C_API const char* tenon_version() { return TENON_VERSION; }

TENON_C_API tenon_status tenon_session_create(const char* device, tenon_session** session) {
  return guarded(__func__, [&] {
    required(session, "session");
    *session = new_handle(tenon_session{DeviceSession(device != nullptr ? device : "auto")});
  });
}

TENON_C_API tenon_status tenon_session_device(const tenon_session* session, const char** device) {
  return guarded(__func__, [&] { *required(device, "device") = object_of(session)->session.device().id().c_str(); });
}

TENON_C_API tenon_status tenon_session_synchronize(const tenon_session* session) {
  return guarded(__func__, [&] { object_of(session)->session.synchronize(); });
}

TENON_C_API tenon_status tenon_manual_seed(std::uint64_t seed) {
  return guarded(__func__, [&] { manual_seed(seed); });
}

TENON_C_API tenon_status tenon_set_num_threads(int count) {
  return guarded(__func__, [&] {
    set_num_threads(count);
    set_num_blas_threads(count);
  });
}

TENON_C_API tenon_status tenon_set_grad_enabled(int enabled) {
  modes.gradients = enabled != 0;
  return TENON_OK;
}

TENON_C_API tenon_status tenon_step_create(tenon_step** step) {
  return guarded(__func__, [&] {
    required(step, "step");
    *step = new_handle(tenon_step{});
  });
}

TENON_C_API tenon_status tenon_step_run(tenon_step* step, tenon_status (*function)(void* context), void* context) {
  return guarded(__func__, [&] { object_of(step)->compiled(required(function, "function"), context); });
}
}
}  // namespace tenon::detail::c_api
