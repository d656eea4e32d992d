#pragma once

#include <mutex>

namespace tenon::detail {

/// One of a few mutexes for state that the whole process shares. It is never destroyed, and `fork` waits for it, so
/// that a child does not inherit it locked by a thread that the child lacks.
std::mutex& new_process_mutex() noexcept;

/// How many forks lie between the program's start and this process. Threads and GPU contexts that were made at a
/// smaller depth do not exist here.
int fork_depth() noexcept;

}  // namespace tenon::detail
