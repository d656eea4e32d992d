#pragma once

// Notices that the host program has written, through an address, to a tensor that a backward pass needs. No version
// counter sees such a write, so the elements are summed before and after.

#include "runtime/view.hpp"

namespace tenon::detail {

/// Comes when `view` is saved. Gives its checksum if the host program may write to it, else null.
Ref<Storage> checksum_for_backward(const View& view);
/// Comes before the host program gets an address that it may write to.
void before_lending_for_writes(const View& view);
/// Throws `AutogradError` if it has written since `view` was saved with `checksum`. A device with streams is not
/// waited for, and reports it as it does a bad index.
void check_no_host_writes(const char* op, const View& view, const Ref<Storage>& checksum);

}  // namespace tenon::detail
