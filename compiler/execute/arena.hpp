#pragma once

// Memory planning: one block for all of a plan's temporaries.

#include "backends/storage.hpp"

#include <span>
#include <vector>

namespace tenon::detail {

/// Bytes that are needed from one step until another, both included.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// Places the blocks so that those needed at the same time do not overlap.
ArenaLayout lay_out(std::span<const Lifetime> blocks);

/// The memory for temporaries on each device. A function's plans never run at once, so they share it.
class Arenas {
 public:
  Storage& at_least(std::size_t bytes, DeviceState& device, const Queue& queue);
  void clear() noexcept { storages_.clear(); }

 private:
  std::vector<Ref<Storage>> storages_;
};

}  // namespace tenon::detail
