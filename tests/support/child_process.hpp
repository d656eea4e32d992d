#pragma once

// Running part of a test in a forked child.

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace tenon::test {

/// The exit status of a forked child that runs `body`.
inline int status_of_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // Turns a deadlock into a failure.
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace tenon::test
