#pragma once

// Whole files, with errors that name the path.

#include <nlohmann/json.hpp>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace gpt2 {

namespace fs = std::filesystem;

inline std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  if (fs::is_directory(path)) throw std::runtime_error(path.string() + " is a folder, not a file");
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void write_file(const fs::path& path, const std::string& contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents).flush())
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

/// A `T` made from a JSON file. Whatever goes wrong, the message starts with the path.
template <class T>
T read_json_as(const fs::path& path) {
  const std::string contents = read_file(path);
  try {
    const nlohmann::json json = nlohmann::json::parse(contents);
    if (!json.is_object()) throw std::runtime_error("expected a JSON object");
    return T::from_json(json);
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace gpt2
