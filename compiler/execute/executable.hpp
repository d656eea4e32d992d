#pragma once

// A plan that is ready to run.

#include "compiler/execute/arena.hpp"
#include "compiler/execute/kernel_segment.hpp"
#include "compiler/lowering.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

/// A recorded graph, optimised, with kernels and a place for every temporary.
class Executable : Scope {
 public:
  /// With `tunes`, libraries time their kernels now; else when `tune` is called.
  Executable(Graph recorded, bool tunes);

  void tune();
  /// Takes the sizes that `lineage` has worked out. False if a backend refuses them; it then cannot run until a later
  /// call succeeds. The session keeps the kernels only if the `sizes_recur`.
  bool resize(const Lineage& lineage, bool sizes_recur);
  void set_numbers(std::span<const Word> numbers);
  /// Says where a buffer that is not temporary lies in the next run.
  void bind(int buffer, Storage& storage, std::int64_t byte_offset = 0) {
    slots_[buffer] = {&storage, storage.data() + byte_offset};
  }
  /// Takes the memory for temporaries, and counts fallbacks: all that can fail before any work is done.
  void start(Arenas& arenas);
  void run(bool will_repeat);

  const Graph& graph() const noexcept { return lowered_.graph; }
  bool has_fallbacks() const noexcept { return !lowered_.fallbacks.empty(); }
  Plan plan() const;

 private:
  struct Arena {
    Ref<Session> session;
    DeviceState* device;
    std::size_t bytes;
    int slot;
  };

  /// The bytes that a place must have: a temporary, or after those a step's workspace.
  std::size_t need(std::size_t place) const;
  /// Those of the steps at these positions that lack a kernel. False if one is refused.
  bool prepare_again(const std::vector<std::size_t>& changed, bool sizes_recur);
  void note_variation(std::size_t place, const DeviceState& device);
  /// For each step, whether it may be captured: in a resized plan, only long runs of steps that have never changed.
  std::vector<bool> steady_steps() const;
  void build();
  void place();
  void add_stages();
  void list_arguments(std::size_t position);
  void add_arguments(const Step& step);

  std::size_t recorded_launches_;
  LoweredGraph lowered_;
  std::vector<std::size_t> capacities_;  ///< For each place. They grow ahead of the need if sizes change.
  std::vector<bool> has_varied_;         ///< For each place off the host: its buffer's size, or its step.
  std::vector<Location> places_;
  std::vector<std::size_t> twins_;  ///< For each step, the first that had its kernel, such as in an earlier layer.
  std::vector<Slot> slots_;         ///< One for each buffer, then the arenas.
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<KernelSegment*> segments_;
  std::vector<KernelSegment*> segment_of_;  ///< For each step; null for a transfer.
  std::uint64_t runs_since_build_ = 0;
  bool lends_results_ = false;
  bool was_resized_ = false;
  bool is_built_ = false;
  std::vector<Word> numbers_;
  std::vector<Work> work_;  ///< Empty until a profiler asks.
  std::vector<KernelSegment::Argument> arguments_;
};

}  // namespace tenon::detail
