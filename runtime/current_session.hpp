#pragma once

// Opening sessions, and which of them is current on a thread.

#include "runtime/session.hpp"

namespace tenon::detail {

/// It stays current on this thread while it has handles, or until a newer one is.
Ref<Session> open_current_session(const DeviceChoice& choice, const SessionOptions& options);
/// Comes when a `DeviceSession` is destroyed.
void drop_session_handle(Session& session) noexcept;

/// Sessions that this thread opens from now on get `seed`, and each of another thread gets one derived from it.
void seed_later_sessions(std::uint64_t seed);

}  // namespace tenon::detail
