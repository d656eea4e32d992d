#pragma once

// The parts of a plan that run one after another, and where their operands lie.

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

/// A part of a plan that the host starts with one action.
class Stage : Scope {
 public:
  virtual ~Stage() = default;
  /// Without `will_repeat`, nothing is spent on making later runs faster.
  virtual void run(std::span<const Slot> slots, bool will_repeat) = 0;
};

}  // namespace tenon::detail
