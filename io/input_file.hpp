#pragma once

// A file that is being read.

#include "core/fail.hpp"
#include "io/descriptor.hpp"

#include <cstdint>
#include <string>
#include <string_view>

namespace tenon::detail {

/// A regular file. Its size is known, so a reader can check each claim of a header before it allocates.
class InputFile {
 public:
  /// Every error starts with `op` and names the path.
  InputFile(const char* op, std::string path);

  const char* op() const noexcept { return op_; }
  const std::string& path() const noexcept { return path_; }
  std::uint64_t size() const noexcept { return size_; }

  /// `part` names the bytes in the error for a file that ends before they do.
  void require(std::uint64_t offset, std::uint64_t count, std::string_view part) const;
  std::string read(std::uint64_t offset, std::uint64_t count, std::string_view part) const;
  void read_into(void* to, std::uint64_t offset, std::uint64_t count) const;
  /// Enough of the first bytes to tell the format by.
  std::string start() const;

  /// Throws `FileError`; the pattern continues a sentence whose subject is the file.
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Printable<Args>...> pattern, const Args&... args) const {
    throw FileError(sentence(fmt::format(pattern, printable(args)...)));
  }
  /// The message that `refuse` would throw.
  std::string sentence(std::string_view predicate) const;

 private:
  const char* op_;
  std::string path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// Text from a file, made fit for a message: short, and without control characters.
std::string excerpt(std::string_view text, std::size_t limit = 200);

std::uint64_t from_little_endian(std::string_view bytes) noexcept;
std::string to_little_endian(std::uint64_t value, std::size_t bytes);

}  // namespace tenon::detail
