#pragma once

// A map whose rows are added to those of a table, and never stored.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// For a `Map` whose only output is a `PutAdd`. It refuses unless `adds_whole_rows`.
Prepared prepare_scattering_map(const Op& op);

}  // namespace tenon::detail::cpu
