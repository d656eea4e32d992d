#pragma once

// Whether a call may use a recording.

#include "compiler/frozen/boundary.hpp"

namespace tenon::detail {

/// All that decides what autograd does with the tensor.
std::uint64_t autograd_state(const TensorImpl& tensor);

/// What can be told before recording: the arguments' layouts and aliasing, their other values, the modes, the session.
void write_call_key(const StepArguments& arguments, std::vector<std::int64_t>& key);

/// Whether a captured tensor has moved, after which the recording is of no more use.
bool has_moved_capture(const Boundary& boundary);
/// Whether the program has let go of one.
bool has_dropped_capture(const Boundary& boundary);

enum class Fit : std::uint8_t {
  No,
  IfRecordedAlike,  ///< An input has left the place that it is pinned to.
  Yes,
};

/// For a call with the same key.
Fit fit_of(const Boundary& boundary, const StepTensors& arguments);

/// Frees the inputs of `later` that lay elsewhere in `earlier`, a matching recording, or were free there.
void unpin_moved_inputs(Boundary& later, const Boundary& earlier);

}  // namespace tenon::detail
