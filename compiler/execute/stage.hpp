#pragma once

// The parts of a plan that run one after another, and where their operands lie.

#include "runtime/profile_log.hpp"
#include "runtime/session.hpp"

#include <span>

namespace tenon::detail {

/// The memory that a plan uses in one call: a buffer that outlives the call, or an arena.
struct Slot {
  Storage* storage = nullptr;
  std::byte* address = nullptr;
};

struct Location {
  int slot = 0;
  std::int64_t offset = 0;  ///< In bytes.
};

/// What one run of a plan gives its stages.
struct Run {
  std::span<const Slot> slots;
  bool will_repeat = false;    ///< Without it, nothing is spent on making later runs faster.
  std::span<const Work> work;  ///< For each step, under a profiler.
};

/// A part of a plan that the host starts with one action.
class Stage : Scope {
 public:
  virtual ~Stage() = default;
  virtual void run(const Run& run) = 0;
};

}  // namespace tenon::detail
