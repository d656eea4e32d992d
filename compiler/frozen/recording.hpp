#pragma once

// One recorded call of a step.

#include "compiler/frozen/boundary.hpp"

#include <exception>

namespace tenon::detail {

/// One run of a step's host code, with none of its launches done yet.
struct Recording {
  Graph graph;
  Boundary boundary;
  /// For each external, where it lies in this call. New storage has no memory yet.
  std::vector<View> places;
  /// What the function threw, or what it did wrong. The launches before that still count.
  std::exception_ptr error;
};

/// The last `number_count` arguments are the reals. The results come back detached.
Recording record(const StepTensors& arguments, std::size_t number_count, const StepBody& body, StepResults& results);

}  // namespace tenon::detail
