#pragma once

// The name and version of a library that Tenon uses.

#include <string>

namespace tenon {

struct LibraryInfo {
  std::string name{};
  std::string version{};  ///< Or why the library is missing.
};

}  // namespace tenon
