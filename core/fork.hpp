#pragma once

// What keeps the library usable in a forked child.

#include <mutex>

namespace tenon::detail {

/// A mutex for state that the whole process shares. It is never destroyed, and `fork` waits for it, so
/// that a child does not inherit it locked by a thread that the child lacks.
std::mutex& new_fork_safe_mutex();

/// How many forks lie between the program's start and this process. Threads and GPU contexts that were made at a
/// smaller depth do not exist here.
int fork_depth() noexcept;

}  // namespace tenon::detail
