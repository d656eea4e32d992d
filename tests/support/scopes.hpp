#pragma once

// Changes to the process that a test must undo.

#include <tenon/device.hpp>
#include <tenon/log.hpp>
#include <tenon/session.hpp>

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tenon::test {

/// Sets an environment variable, or with null removes it.
class ScopedVariable : detail::Scope {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) previous_ = old;
    set(value);
  }
  ~ScopedVariable() { set(previous_ ? previous_->c_str() : nullptr); }

 private:
  void set(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> previous_;
};

/// Collects the library's warnings.
class CapturedLog : detail::Scope {
 public:
  CapturedLog() : previous_(set_log_sink([this](std::string_view message) { messages.emplace_back(message); })) {}
  ~CapturedLog() { set_log_sink(previous_); }

  std::vector<std::string> messages;

 private:
  LogSink previous_;
};

class ScopedThreadCount : detail::Scope {
 public:
  explicit ScopedThreadCount(int count) { set_num_threads(count); }
  ~ScopedThreadCount() { set_num_threads(previous_); }

 private:
  int previous_ = get_num_threads();
};

/// One at a time in each process.
struct TemporaryFolder : detail::Scope {
  TemporaryFolder() { std::filesystem::create_directories(path); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() / ("tenon-" + std::to_string(getpid()));
};

}  // namespace tenon::test
