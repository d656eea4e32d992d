#pragma once

// Hashes of how values were computed, by which `checkpoint` sees that its function's second run differs from the first.
// C++ cannot show what a lambda captured, but whatever that changes shows in the operands of its launches.

#include "runtime/launch.hpp"
#include "runtime/modes.hpp"

namespace tenon::detail {

inline bool tracks_provenance() noexcept { return modes.checkpoint != nullptr; }

/// Equal for two views only if they were computed in the same way, from the same versions of the same storages.
std::uint64_t provenance_of(const View& view);
/// Says that the present contents of `storage` are those that `hash` stands for.
void set_provenance(Storage& storage, std::uint64_t hash);

/// Tracking stands in for `bump_version` on what is about to be written.
void track_launch(const Launch& launch);
void track_transfer(const View& to, const View& from);

}  // namespace tenon::detail
