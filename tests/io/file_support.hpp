#pragma once

// Scratch files for the tests of readers and writers.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <fstream>

namespace tenon::test {

inline std::string fixture_file(const std::string& name) { return data_folder() / "files" / name; }

inline std::string file_bytes(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

inline std::string length_field(std::uint64_t value, int bytes) {
  std::string encoded;
  for (int i = 0; i < bytes; ++i) encoded += static_cast<char>(value >> (8 * i));
  return encoded;
}

struct ScratchFile {
  /// Returns the path.
  const std::string& holding(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }
  std::ptrdiff_t files_in_folder() const { return std::distance(std::filesystem::directory_iterator(folder.path), {}); }

  TemporaryFolder folder;
  std::string path = folder.path / "a größer file";
};

/// The same dtype, shape and values, wherever they are.
inline void check_identical(const Tensor& actual, const Tensor& expected, Where where = Where::current()) {
  BOOST_CHECK_EQUAL(actual.dtype(), expected.dtype());
  check_close(actual, expected, exact, where);
}

inline void check_identical(const StateDict& actual, const StateDict& expected, Where where = Where::current()) {
  BOOST_CHECK_EQUAL(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    BOOST_TEST_INFO_SCOPE(name);
    BOOST_REQUIRE(actual.contains(name));
    check_identical(actual.at(name), tensor, where);
  }
}

}  // namespace tenon::test
