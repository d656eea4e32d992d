#pragma once

// A plan that is ready to run.

#include "compiler/execute/arena.hpp"
#include "compiler/execute/stage.hpp"
#include "compiler/lowering.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

/// A recorded graph, optimised, with kernels and a place for every temporary.
class Executable {
 public:
  explicit Executable(const Graph& recorded);

  /// Says where a buffer that is not temporary lies in the next run.
  void bind(int buffer, Storage& storage, std::int64_t byte_offset = 0) {
    slots_[buffer] = {&storage, storage.data() + byte_offset};
  }
  /// Takes the memory for temporaries, and counts fallbacks: all that can fail before any work is done.
  void start(Arenas& arenas);
  void run(bool will_repeat);

  const Plan& plan() const noexcept { return plan_; }

 private:
  struct Arena {
    Ref<Session> session;
    DeviceState* device;
    std::size_t bytes;
    int slot;
  };

  /// Where each buffer lies, and after them each step's workspace.
  std::vector<Location> place(const LoweredGraph& lowered);
  void add_stages(const LoweredGraph& lowered, const std::vector<Location>& places);

  std::vector<Slot> slots_;  ///< One for each buffer, then the arenas.
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<Fallback> fallbacks_;
  Plan plan_;
};

}  // namespace tenon::detail
