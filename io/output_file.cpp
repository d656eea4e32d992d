// Writes a new file beside the old, and renames it into place.

#include "io/output_file.hpp"

#include "core/fail.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdio>
#include <filesystem>

namespace tenon::detail {
namespace {

/// Renaming over a link would replace the link, and leave the file that it names stale.
std::filesystem::path past_links(std::filesystem::path path) {
  constexpr int max_links = 40;  // As the kernel, which then reports the loop.
  std::error_code not_a_link;
  for (int links = 0; links < max_links; ++links) {
    const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

constexpr const char* own_descriptors = "/proc/self/fd";

}  // namespace

template <class Create>
void OutputFile::take_temporary_name(const Create& create) {
  static std::atomic<std::uint64_t> names = 0;
  while (temporary_.empty()) {
    std::string name = text("{}/.tenon-{}-{}.tmp", folder_, ::getpid(), names++);
    if (create(name.c_str())) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      give_up(errno_text());
    }
  }
}

OutputFile::OutputFile(const char* op, std::string path) : op_(op), path_(std::move(path)) {
  const std::filesystem::path target = past_links(path_);
  target_ = target;
  folder_ = target.has_parent_path() ? target.parent_path() : ".";
  struct stat previous{};
  const bool replaces = ::stat(path_.c_str(), &previous) == 0;
  if (!replaces && (errno != ENOENT || path_.empty())) give_up(errno_text());
  if (replaces && !S_ISREG(previous.st_mode)) give_up("it is a directory, a pipe or a device");

  // A file without a name vanishes with a killed process. Not every file system has them, and only /proc can name one.
  const mode_t mode = replaces ? previous.st_mode & 0777 : 0666;
  if (::access(own_descriptors, X_OK) == 0) {
    descriptor_.reset(::open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
  if (!descriptor_.is_open()) {
    take_temporary_name([&](const char* name) {
      descriptor_.reset(::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
      return descriptor_.is_open();
    });
  }
  if (replaces) ::fchmod(descriptor_.get(), mode);  // Undoes the umask, where the file system has permissions.
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) give_up(errno_text());
    bytes.remove_prefix(written);
  }
}

void OutputFile::rewrite_start(std::string_view bytes) {
  if (::lseek(descriptor_.get(), 0, SEEK_SET) != 0) give_up(errno_text());
  write(bytes);
}

void OutputFile::commit() {
  // Otherwise a power cut could leave the new name on bytes that were never written. A full disk may show only now.
  if (::fsync(descriptor_.get()) != 0 && errno != EINVAL) give_up(errno_text());
  const std::string nameless = text("{}/{}", own_descriptors, descriptor_.get());
  take_temporary_name(
      [&](const char* name) { return ::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) give_up(errno_text());
  temporary_.clear();
  // If this fails, a power cut still leaves one of the two files whole.
  const Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) ::fsync(folder.get());
}

void OutputFile::give_up(const std::string& reason) const {
  fail<FileError>("{}: cannot write {}: {}; whatever was there is unchanged", op_, path_, reason);
}

}  // namespace tenon::detail
