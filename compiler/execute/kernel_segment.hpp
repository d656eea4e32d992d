#pragma once

// A run of a plan's kernels that the backend replays as one.

#include "compiler/execute/lanes.hpp"
#include "compiler/execute/stage.hpp"
#include "compiler/graph.hpp"

#include <list>
#include <map>

namespace tenon::detail {

/// Consecutive kernels on one stream. A backend that captures them fixes their addresses, so a capture is kept for each
/// of a few sets of addresses, and buffers that keep moving are copied to and from memory that does not.
class KernelSegment final : public Stage {
 public:
  struct Argument {
    Word value;  ///< Unless it is in memory.
    std::optional<Location> location;
    Extent reach;  ///< The part of the slot that it touches, at any sizes that the segment is given.
    bool writes = false;
    bool is_dense = false;  ///< It touches all of those bytes.
    int number = -1;        ///< The one of the plan's numbers that is its value.
  };

  /// For `first` and the steps that follow it, from `position` in their plan.
  KernelSegment(const Step& first, std::size_t position, bool is_steady);
  ~KernelSegment() override;

  bool is_steady() const noexcept { return is_steady_; }
  bool takes(const Step& step, bool is_steady) const noexcept;
  /// The last argument is the workspace.
  void add(std::shared_ptr<const backend::Kernel> kernel, std::span<const Argument> arguments, const Step& step);
  /// These two are for the same step with other sizes. Only in a segment that is not steady, or is on the host.
  void replace_kernel(std::size_t position, const std::shared_ptr<const backend::Kernel>& kernel);
  void shift(std::size_t position, std::size_t argument, std::int64_t distance);
  void set_numbers(std::span<const Word> numbers);
  /// Lets the first `bytes` of a slot be copied. If it `may_have_gaps` that are the host program's, it is copied back
  /// only where a kernel writes all of it.
  void allow_staging(int slot, std::size_t bytes, bool may_have_gaps);
  /// Lets the kernels of a segment that is not steady overlap. `plan` has all the steps, and no two slots share memory
  /// that is written.
  void use_lanes(std::span<const Step> plan);

  void run(const Run& run) override;

 private:
  struct Call {
    std::shared_ptr<const backend::Kernel> kernel;
    std::size_t first_word = 0;
    std::size_t argument_count = 0;
    std::size_t first_relocation = 0;
    bool is_beside_previous = false;
    bool is_copy = false;
  };
  struct Use {
    int slot = 0;
    bool writes = false;
    std::size_t longest_write = 0;  ///< In bytes, without gaps.
    std::size_t staged_bytes = 0;
    Ref<Storage> stand_in;
    bool has_moved = false;  ///< Since the run before.
  };
  struct Relocation {
    std::size_t word;
    std::size_t use;
    std::int64_t offset;
  };
  struct Capture {
    std::vector<std::byte*> addresses;
    std::unique_ptr<backend::Segment> segment;
    std::vector<Word> numbers;  ///< For each of `number_uses_`.
  };
  struct NumberUse {
    std::size_t call;
    std::size_t word;
  };

  void find_addresses(std::span<const Slot> slots);
  void stage_moving_slots(std::span<const Slot> slots);
  void relocate();
  void find_dependencies();
  backend::Segment* captured(std::span<const Slot> slots);
  backend::Segment* capture();
  backend::SegmentStep step_at(std::size_t call) const;
  bool update(Capture& capture);
  /// A copy onto itself, as for a tensor that grows where it lies.
  bool is_idle(const Call& call) const noexcept {
    return call.is_copy && words_[call.first_word] == words_[call.first_word + 1];
  }
  void launch(const Call& call, backend::Stream* stream) const;
  void launch_one_by_one();
  void launch_in_waves();
  void launch_profiled(std::span<const Work> work);
  void copy(void* to, const void* from, std::size_t bytes);

  Ref<Session> session_;
  StreamContext& context_;
  std::vector<Call> calls_;
  std::vector<std::size_t> user_calls_;
  bool has_waves_ = false;
  std::size_t first_position_;
  bool is_steady_;
  bool may_be_captured_;
  std::vector<Word> words_;
  std::vector<Argument> arguments_;  ///< For each word.
  std::vector<NumberUse> number_uses_;
  std::vector<Word> numbers_;  ///< For each of those.
  std::vector<Relocation> relocations_;
  std::vector<Use> uses_;
  std::map<int, std::size_t> use_of_slot_;
  std::vector<std::vector<int>> after_;                          ///< For each call, once they are needed.
  std::vector<std::shared_ptr<const backend::Kernel>> retired_;  ///< Replaced, but perhaps still in the queue.

  std::optional<Lanes> lanes_;

  std::vector<std::byte*> addresses_;  ///< For each use.
  bool words_are_current_ = false;
  std::list<Capture> captures_;  ///< Most recently used first.
  bool backend_captures_;
  double recent_misses_ = 0;
};

}  // namespace tenon::detail
