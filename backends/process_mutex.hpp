#pragma once

#include <mutex>

namespace tenon::detail {

/// One of a few mutexes for state that the whole process shares. It is never destroyed, and `fork` waits for it, so
/// that a child does not inherit it locked by a thread that the child lacks.
std::mutex& new_process_mutex() noexcept;

}  // namespace tenon::detail
