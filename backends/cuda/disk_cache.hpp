#pragma once

// The cache of compiled kernels and autotuning results on disk.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tenon::detail::cuda {

/// Bytes kept between runs, which threads and processes may share. A failure to read or write is only a miss.
class DiskCache {
 public:
  static constexpr std::uint64_t default_limit = 256 << 20;

  /// With an empty path nothing is kept. Beyond `limit` bytes, the oldest files are deleted.
  explicit DiskCache(std::filesystem::path folder = default_folder(), std::uint64_t limit = default_limit)
      : folder_(std::move(folder)), limit_(limit) {}

  /// `TENON_CACHE_DIR`, else `tenon` in the user's cache folder, else an empty path.
  static std::filesystem::path default_folder();

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path file_of(std::string_view key) const;
  void make_room(std::uint64_t bytes) const;

  std::filesystem::path folder_;
  std::uint64_t limit_;
  mutable std::atomic<std::int64_t> allowance_ =
      0;  ///< The bytes that may be stored before the folder is measured again.
};

/// Sixteen hexadecimal digits that tell accidental differences apart.
std::string digest(std::string_view bytes);

}  // namespace tenon::detail::cuda
