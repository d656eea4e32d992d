#pragma once

// The steps and buffers of a plan whose sizes change from call to call.

#include "compiler/lowering.hpp"

namespace tenon::detail {

class LayoutSolver;

/// Steps with one op and the same forms are a family, as are buffers with one size. A call updates each family's first
/// step and prepares one kernel for it. The rest of the graph falls behind until `catch_up`.
class VaryingSteps : Scope {
 public:
  /// Of one argument of a launch: in bytes for an address.
  struct Shift {
    std::size_t argument;
    std::int64_t distance;
  };
  /// A shape or an operand of a family's first step, and where the solver works it out.
  struct Domain {
    Shape* own;
    const Shape* solved;
  };
  struct Operand {
    Access* own;
    const Access* solved;
    int argument;  ///< Of the launch; -1 if its offset is none.
  };
  struct Steps {
    std::vector<std::size_t> positions;
    std::size_t twin = 0;  ///< The first family with the same op. It shares its kernel while only offsets differ.
    backend::Prepared prepared{};
    std::vector<Domain> domains{};
    std::vector<Operand> operands{};  ///< Those that vary.
    bool are_all_current = false;     ///< A transfer and a journal read their steps in each run.
    // Since the caller last cleared them.
    bool has_new_sizes = false;
    std::vector<Shift> shifts{};
  };
  struct Buffers {
    std::vector<int> numbers;
    int size = 0;  ///< The solver's.
    std::size_t bytes = 0;
    bool has_changed = false;
  };

  /// It borrows `graph` and `solver`. `twins` has for each step the first with the same op.
  VaryingSteps(Graph& graph, std::span<const std::size_t> twins, const LayoutSolver& solver);

  /// Takes what the solver has worked out. False if a backend refuses it. The session keeps only the kernels whose
  /// sizes come back, as all do if the `sizes_recur`.
  bool follow(bool sizes_recur);
  void catch_up();

  std::span<Steps> steps() noexcept { return steps_; }
  std::span<Buffers> buffers() noexcept { return buffers_; }
  /// Null for a step that does not vary.
  const Steps* family_of(std::size_t position) const {
    return family_of_[position] < 0 ? nullptr : &steps_[family_of_[position]];
  }

 private:
  struct Unprepared {
    Steps* family;
    bool recurs;
  };

  /// Its own sizes may have, where those of the whole step have not. A wrong answer costs only time.
  bool has_come_before(const Steps& family);
  const Step& first_of(const Steps& family) const { return graph_.steps[family.positions[0]]; }
  void update_others(const Steps& family);
  bool prepare(bool sizes_recur);

  Graph& graph_;
  const LayoutSolver& solver_;
  std::vector<Steps> steps_;
  std::vector<Buffers> buffers_;
  std::vector<int> family_of_;
  std::vector<Unprepared> unprepared_;
  std::vector<std::uint16_t> sightings_;  ///< Bits of a hash, at a place that its other bits give.
};

}  // namespace tenon::detail
