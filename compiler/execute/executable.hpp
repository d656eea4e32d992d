#pragma once

// A plan that is ready to run.

#include "compiler/execute/arena.hpp"
#include "compiler/execute/kernel_segment.hpp"
#include "compiler/execute/varying_steps.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

/// A recorded graph, optimised, with kernels and a place for every temporary.
class Executable : Scope {
 public:
  /// With `tunes`, libraries time their kernels now; else when `tune` is called.
  Executable(Graph recorded, bool tunes);

  void tune();
  /// From now on `resize` takes its sizes from `solver`, which it borrows. It cannot run before that.
  void follow(const LayoutSolver& solver);
  /// False if a backend refuses the sizes; it then cannot run until a later call succeeds. The session keeps the
  /// kernels only if the `sizes_recur`.
  bool resize(bool sizes_recur);
  void set_numbers(std::span<const Word> numbers);
  /// Says where a buffer that is not temporary lies in the next run.
  void bind(int buffer, Storage& storage, std::int64_t byte_offset = 0) {
    slots_[buffer] = {&storage, storage.data() + byte_offset};
  }
  /// Takes the memory for temporaries, and counts fallbacks: all that can fail before any work is done.
  void start(Arenas& arenas);
  void run(bool will_repeat);

  /// Once it is resized, only some of its layouts are current; see `VaryingSteps`.
  const Graph& graph() const noexcept { return lowered_.graph; }
  /// False for a step that has the kernel of an earlier one.
  bool has_own_kernel(std::size_t position) const { return twins_[position] == position; }
  bool has_fallbacks() const noexcept { return !lowered_.fallbacks.empty(); }
  Plan plan();

 private:
  struct Arena {
    Ref<Session> session;
    DeviceState* device;
    std::size_t bytes;
    int slot;
  };

  const backend::Prepared& kernel_at(std::size_t position) const;
  /// A place is a buffer, or after those a step's workspace.
  std::size_t workspace_of(std::size_t position) const noexcept { return graph().buffers.size() + position; }
  void note_variations();
  void make_room();
  /// For each step, whether it may be captured: in a resized plan, only long runs of steps that have never changed.
  std::vector<bool> steady_steps() const;
  void build();
  void place();
  void add_stages();
  /// Stands for all that a buffer can come to fill of its slot.
  Extent room_of(int buffer) const;
  void list_arguments(std::size_t position, bool is_steady);
  void add_arguments(const Step& step, bool is_steady);

  std::size_t recorded_launches_;
  LoweredGraph lowered_;
  std::vector<std::size_t> capacities_;  ///< For each place. They grow ahead of the need if sizes change.
  std::vector<bool> has_varied_;         ///< For each place off the host: its buffer's size, or its step.
  std::vector<Location> places_;
  std::vector<std::size_t> twins_;  ///< For each step, the first that had its kernel, such as in an earlier layer.
  std::optional<VaryingSteps> varying_;
  std::vector<Slot> slots_;  ///< One for each buffer, then the arenas.
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<KernelSegment*> segments_;
  std::vector<KernelSegment*> segment_of_;  ///< For each step; null for a transfer.
  std::uint64_t runs_since_build_ = 0;
  bool is_on_host_ = false;
  bool is_built_ = false;
  std::vector<Word> numbers_;
  std::vector<Work> work_;  ///< Empty until a profiler asks.
  std::vector<KernelSegment::Argument> arguments_;
};

}  // namespace tenon::detail
