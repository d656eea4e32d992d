#pragma once

// An owned file descriptor.

#include <tenon/detail/ref.hpp>

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace tenon::detail {

/// Owns a file descriptor, or the -1 of a failed call.
class Descriptor : Scope {
 public:
  explicit Descriptor(int number = -1) noexcept : number_(number) {}
  ~Descriptor() { reset(-1); }

  int get() const noexcept { return number_; }
  bool is_open() const noexcept { return number_ >= 0; }
  void reset(int number) noexcept {
    if (is_open()) ::close(number_);
    number_ = number;
  }

 private:
  int number_;
};

inline std::string errno_text() { return std::generic_category().message(errno); }

}  // namespace tenon::detail
