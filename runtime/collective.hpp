#pragma once

// Running an exchange between processes on a stream.

#include "runtime/profile_log.hpp"

#include <tenon/detail/collective.hpp>

namespace tenon::detail {

/// At once, on the session's stream.
void run_collective(Session& session, const Collective& collective, const View& to, const View& from);

}  // namespace tenon::detail
