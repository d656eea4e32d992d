#pragma once

// Memory planning: one block for all of a plan's temporaries.

#include "backends/storage.hpp"

#include <optional>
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

/// Memory that is free before one step.
struct Vacancy {
  std::size_t bytes = 0;
  int until = 0;
};

struct Lodging {
  std::size_t vacancy = 0;
  std::size_t offset = 0;
};

/// Moves blocks into the vacancies, from where most bytes are needed at once, and leaves them without bytes.
std::vector<std::optional<Lodging>> lodge(std::span<Lifetime> blocks, std::span<const Vacancy> vacancies);

/// The memory for temporaries on each device. A function's plans never run at once, so they share it.
class Arenas {
 public:
  Storage& at_least(std::size_t bytes, DeviceState& device, const Queue& queue);
  void clear() noexcept { storages_.clear(); }

 private:
  std::vector<Ref<Storage>> storages_;
};

}  // namespace tenon::detail
