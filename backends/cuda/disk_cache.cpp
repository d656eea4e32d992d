// A file holds its whole key, so that names may collide, and a digest of its value, so that damage shows.

#include "backends/cuda/disk_cache.hpp"

#include "core/fail.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

namespace tenon::detail::cuda {
namespace {

namespace fs = std::filesystem;

fs::path variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string preamble(std::string_view key, std::string_view value) {
  return text("{} {}\n{}", digest(value), key.size(), key);
}

}  // namespace

std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a.
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3U;
  return text("{:016x}", hash);
}

fs::path DiskCache::default_folder() {
  std::error_code no_working_folder;
  if (const fs::path own = variable("TENON_CACHE_DIR"); !own.empty()) return fs::absolute(own, no_working_folder);
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "tenon";
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".cache" / "tenon";
  return {};
}

fs::path DiskCache::file_of(std::string_view key) const { return folder_ / (digest(key) + ".kernel"); }

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream buffer;
  buffer << std::ifstream(file_of(key), std::ios::binary).rdbuf();
  const std::string contents = std::move(buffer).str();
  const std::size_t start = preamble(key, "").size();
  if (contents.size() < start) return std::nullopt;
  std::string value = contents.substr(start);
  if (!contents.starts_with(preamble(key, value))) return std::nullopt;
  return value;
}

void DiskCache::make_room(std::uint64_t bytes) const {
  const std::int64_t left = allowance_ -= static_cast<std::int64_t>(bytes);
  if (left >= 0) return;
  // Listing the folder takes about as long as compiling a kernel, so it makes room for many.
  const std::uint64_t spare = limit_ / 16;
  allowance_ = static_cast<std::int64_t>(spare / 2);
  struct File {
    fs::file_time_type written;
    std::uint64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::uint64_t total = bytes + spare;
  std::error_code failure;
  for (fs::directory_iterator entry(folder_, failure); !failure && entry != fs::directory_iterator();
       entry.increment(failure)) {
    // The second test finds the drafts of processes that were killed. Other files may be the user's.
    const fs::path& path = entry->path();
    if (path.extension() != ".kernel" && path.stem().extension() != ".kernel") continue;
    std::error_code is_gone;
    const std::uint64_t size = entry->file_size(is_gone);
    if (is_gone) continue;
    files.push_back({entry->last_write_time(is_gone), size, path});
    total += size;
  }
  std::ranges::sort(files, {}, &File::written);
  for (auto file = files.begin(); file != files.end() && total > limit_; ++file) {
    fs::remove(file->path, failure);
    total -= file->bytes;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  const std::string contents = preamble(key, value).append(value);
  if (folder_.empty() || contents.size() > limit_) return;
  make_room(contents.size());
  std::error_code failure;
  // The files are code that will run, so others must not be able to replace them.
  if (fs::create_directories(folder_, failure)) fs::permissions(folder_, fs::perms::owner_all, failure);
  std::string draft = file_of(key).string() + ".XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  const bool written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  const bool complete = close(file) == 0 && written;
  if (complete) fs::rename(draft, file_of(key), failure);
  if (!complete || failure) fs::remove(draft, failure);
}

}  // namespace tenon::detail::cuda
