#pragma once

// The JSON at the start of a safetensors file.

#include "io/input_file.hpp"

#include <tenon/io/safetensors.hpp>

namespace tenon::detail {

struct SafetensorsHeader {
  struct Entry {
    std::string dtype{};
    Shape shape{};
    std::uint64_t begin = 0;  ///< Both count bytes from the end of the header.
    std::uint64_t end = 0;
  };

  std::map<std::string, Entry> entries;
  io::Metadata metadata;
};

inline constexpr std::string_view safetensors_metadata_key = "__metadata__";

/// Checks the form alone, not whether the numbers agree with each other or with `file`.
SafetensorsHeader parse_safetensors_header(const InputFile& file, std::string_view json);
/// Throws `ValueError` for text that is not UTF-8.
std::string to_json(const char* op, const SafetensorsHeader& header);

}  // namespace tenon::detail
