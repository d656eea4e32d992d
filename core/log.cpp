// The log sink, which takes all that the library has to say.

#include "core/log.hpp"

#include "core/fork.hpp"

#include <tenon/log.hpp>

#include <cstdio>
#include <mutex>
#include <utility>

namespace tenon {
namespace {

struct Log {
  std::mutex& mutex = detail::new_fork_safe_mutex();
  LogSink sink = [](std::string_view message) {
    std::fprintf(stderr, "tenon: %.*s\n", static_cast<int>(message.size()), message.data());
  };
};

Log& the_log() {
  static Log* const log = new Log;  // Never destroyed: a thread may warn during exit.
  return *log;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  const std::scoped_lock lock(the_log().mutex);
  return std::exchange(the_log().sink, std::move(sink));
}

void detail::warn(std::string_view message) {
  std::unique_lock lock(the_log().mutex);
  const LogSink sink = the_log().sink;
  lock.unlock();
  if (sink) sink(message);
}

}  // namespace tenon
