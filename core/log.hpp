#pragma once

#include <string_view>

namespace tenon::detail {

void warn(std::string_view message);

}  // namespace tenon::detail
