#pragma once

// Running a recorded step on the tensors of a call.

#include "compiler/execute/executable.hpp"
#include "compiler/frozen/recording.hpp"

namespace tenon::detail {

/// Runs the launches of the call that `recording` comes from. `executable` may be that of a matching recording.
void run_recorded(const Recording& recording, Executable& executable, Arenas& arenas, const StepTensors& arguments);

/// Does for a later call all that the recorded function did: its launches, its results and its effects on the host.
/// Results that the program has let go of are used again, so that a steady loop allocates nothing.
class Replay {
 public:
  explicit Replay(const Recording& recording);

  void run(Executable& executable, Arenas& arenas, const StepTensors& arguments, StepResults& results);

 private:
  /// The tensors on one storage.
  using OutputTensors = SmallVector<Tensor, 2>;

  struct Target {
    std::vector<std::size_t> made;             ///< The results and gradients that lie in this external.
    std::optional<std::size_t> sole_gradient;  ///< The tracked tensor whose gradient slot it is.
    std::vector<OutputTensors> reusable;
  };

  void bind(std::size_t external, Executable& executable, const StepTensors& arguments);
  std::span<const Tensor> outputs_for(Target& target, const Buffer& buffer, const StepTensors& arguments);
  bool is_free(std::span<const Tensor> tensors, const Target& target, const Buffer& buffer) const;
  OutputTensors new_outputs(const Target& target, const Buffer& buffer) const;
  void apply_effects(const StepTensors& arguments, StepResults& results);

  const Boundary& boundary_;
  const std::vector<Buffer>& buffers_;
  std::vector<Access> layouts_;  ///< Of the results, then of the gradients that the step sets.
  std::vector<Tensor> made_;     ///< The results and gradients of the call in progress.
  std::vector<Target> targets_;  ///< For each external.
};

}  // namespace tenon::detail
