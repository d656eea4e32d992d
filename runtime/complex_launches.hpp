#pragma once

// Backends see no complex operand: these launch the primitives on the parts of one.

#include "runtime/routing.hpp"

namespace tenon::detail {

[[noreturn]] void fail_complex(const char* op);

/// A copy, a gather or a scatter. Throws `DTypeError` for any other launch.
void run_on_parts(Session& session, DeviceState& device, const Launch& launch);

/// `multiply`, as one real product with the same number of operations.
void multiply_complex(const Route& route, const char* name, const View& out, const View& a, const View& b,
                      const View* addend);

}  // namespace tenon::detail
