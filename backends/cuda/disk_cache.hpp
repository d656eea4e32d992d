#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tenon::detail::cuda {

/// Bytes kept between runs, which threads and processes may share. A failure to read or write is only a miss.
class DiskCache {
 public:
  /// With an empty path nothing is kept.
  explicit DiskCache(std::filesystem::path folder = default_folder()) : folder_(std::move(folder)) {}

  /// `TENON_CACHE_DIR`, else `tenon` in the user's cache folder, else an empty path.
  static std::filesystem::path default_folder();

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_of(std::string_view key) const;

  std::filesystem::path folder_;
};

/// Sixteen hexadecimal digits that tell accidental differences apart.
std::string digest(std::string_view bytes);

}  // namespace tenon::detail::cuda
