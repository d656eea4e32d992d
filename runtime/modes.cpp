// Each thread's modes, and the names that launches carry.

#include "runtime/modes.hpp"

#include "core/fork.hpp"

#include <set>

namespace tenon::detail {

constinit thread_local Modes modes;

const char* lasting_name(std::string_view name) {
  static std::mutex& mutex = new_fork_safe_mutex();
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names->emplace(name).first->c_str();
}

}  // namespace tenon::detail
