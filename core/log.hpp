#pragma once

// Warnings, through the user's log sink.

#include <string_view>

namespace tenon::detail {

void warn(std::string_view message);

}  // namespace tenon::detail
