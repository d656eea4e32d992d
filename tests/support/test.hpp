#pragma once

// What every test file needs.

#include <tenon/tenon.hpp>

#include "tests/support/checks.hpp"
#include "tests/support/registry.hpp"

#include <boost/test/unit_test.hpp>
#include <sstream>

namespace tenon::test {

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

template <class F>
Compiled<F> frozen(F function, CompileOptions options = {}) {
  options.freeze = true;
  return compile(std::move(function), options);
}

}  // namespace tenon::test
