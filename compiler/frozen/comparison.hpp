#pragma once

// Whether two recordings of a step are the same.

#include "compiler/frozen/recording.hpp"

#include <string>

namespace tenon::detail {

/// Why a plan made from one recording could not stand for the other, with the remedy; empty if it could.
std::string first_difference(const Recording& earlier, const Recording& later);

}  // namespace tenon::detail
