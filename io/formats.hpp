#pragma once

// Naming the format of a file that was given to the wrong reader.

#include <cstdint>
#include <string_view>

namespace tenon::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
/// The limit of the safetensors package, which serves for .npy too.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

/// Enough of a file's start to tell its format by.
inline constexpr std::uint64_t telling_bytes = 512;

/// Whether a file's first bytes are a plausible header length and the start of a JSON object.
bool starts_as_safetensors(std::string_view start) noexcept;

bool starts_as_pickle(std::string_view start) noexcept;
/// Whether they open a JSON object, perhaps after a byte order mark.
bool starts_as_json(std::string_view start) noexcept;

/// For a file that a reader does not recognise: what its first bytes say that it is, and how to get it loaded.
/// The text follows the file's name in a sentence. It is empty if the format is unknown.
std::string_view other_format(std::string_view start) noexcept;

}  // namespace tenon::detail
