// Reads ranges of a file, with errors that name it.

#include "io/input_file.hpp"

#include "io/formats.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace tenon::detail {

InputFile::InputFile(const char* op, std::string path) : op_(op), path_(std::move(path)) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer instead of being refused.
  descriptor_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!descriptor_.is_open() || ::fstat(descriptor_.get(), &status) != 0) refuse("cannot be opened: {}", errno_text());
  if (S_ISDIR(status.st_mode)) refuse("is a directory; name a file in it");
  if (!S_ISREG(status.st_mode)) refuse("is a pipe or a device; copy it to a regular file first");
  size_ = status.st_size;
}

void InputFile::require(std::uint64_t offset, std::uint64_t count, std::string_view part) const {
  const std::uint64_t left = size_ - std::min(offset, size_);
  if (count > left) refuse("is cut short: it has {} of the {} bytes of its {}", left, count, part);
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t count, std::string_view part) const {
  require(offset, count, part);
  std::string bytes(count, '\0');
  read_into(bytes.data(), offset, count);
  return bytes;
}

void InputFile::read_into(void* to, std::uint64_t offset, std::uint64_t count) const {
  for (std::uint64_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_.get(), static_cast<char*>(to) + done, count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse("cannot be read: {}", errno_text());
    if (got == 0) refuse("was cut short while it was open");
    done += got;
  }
}

std::string InputFile::start() const { return read(0, std::min(size_, telling_bytes), "start"); }

std::string InputFile::sentence(std::string_view predicate) const { return text("{}: {} {}", op_, path_, predicate); }

std::string excerpt(std::string_view text, std::size_t limit) {
  std::string shown(text.substr(0, limit));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text.size() > limit ? shown + "..." : shown;
}

std::uint64_t from_little_endian(std::string_view bytes) noexcept {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

std::string to_little_endian(std::uint64_t value, std::size_t bytes) {
  std::string encoded;
  for (std::size_t i = 0; i < bytes; ++i) encoded += static_cast<char>(value >> (8 * i));
  return encoded;
}

}  // namespace tenon::detail
