#pragma once

// From the storages that a recording has seen to the buffers of its graph.

#include "compiler/frozen/recording.hpp"
#include "compiler/trace/step_log.hpp"

namespace tenon::detail {

/// Moves the log's steps into the recording, with buffers for its storages, numbered in the order of first use, and
/// says which of them outlive the call. The boundary's accesses come numbered as the log's.
/// `handed_out` has the storage of each result and new gradient.
void assign_buffers(Recording& recording, StepLog& log, const std::vector<View>& input_views,
                    const std::vector<int>& handed_out);

}  // namespace tenon::detail
