#pragma once

// Where Tenon's warnings go.

#include <tenon/detail/api.hpp>

#include <functional>
#include <string_view>

namespace tenon {

/// Receives each warning, on the thread that caused it.
using LogSink = std::function<void(std::string_view message)>;

/// Replaces the process's sink, which starts as standard error, and returns the old one. An empty sink is silent.
TENON_API LogSink set_log_sink(LogSink sink);

}  // namespace tenon
