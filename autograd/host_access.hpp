#pragma once

// Notices values that leave the tape for the host, where nothing can differentiate what is done with them.

#include "autograd/tape.hpp"

namespace tenon::detail {

/// Filled while `modes.host_access` points to it.
struct HostAccessLog {
  TensorList with_history;
  bool has_other_reals = false;  ///< Reals without a history went to the host.
  bool has_cut = false;          ///< `detach` or `NoGrad` was used, so those may have come from reals that had one.
};

/// Comes before the host gets the values or the address of `x`.
inline void note_host_access(const Tensor& x) {
  if (modes.host_access == nullptr) return;
  if (requires_gradient(x)) {
    modes.host_access->with_history.push_back(x);
  } else if (is_inexact(x.dtype())) {
    modes.host_access->has_other_reals = true;
  }
}

}  // namespace tenon::detail
