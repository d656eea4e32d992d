#pragma once

// A ZIP archive that is being read.

#include "io/input_file.hpp"

#include <functional>
#include <map>
#include <memory>

struct zip;
struct zip_file;

namespace tenon::detail {

inline constexpr std::uint64_t max_zip_entries = 1'000'000;

/// Whether a file's first bytes are those of an archive, which may be empty.
bool starts_as_zip(std::string_view start) noexcept;

struct ZipEntry {
  std::string name;
  /// In bytes, once inflated. It has been checked against what the archive could hold, so it is safe to allocate.
  std::uint64_t size = 0;
  std::uint64_t index = 0;
  bool has_checksum = false;  ///< PyTorch can be told to leave it out.
};

/// Entries may be stored or deflated, with or without ZIP64. One thread at a time may use an archive and its readers.
/// Every failure is a `FileError` that starts with `op` and names the path.
class ZipArchive {
 public:
  using Entries = std::map<std::string, ZipEntry, std::less<>>;

  /// Reads and checks the directory alone. A file in another format is refused with what `other_format` says of it.
  ZipArchive(const char* op, const std::string& path);

  /// For `refuse`, and for the size and the first bytes of the archive itself.
  const InputFile& file() const noexcept { return file_; }
  /// By name, without the entries that stand for folders.
  const Entries& entries() const noexcept { return entries_; }
  /// Null if there is none.
  const ZipEntry* find(std::string_view name) const;
  const ZipEntry& at(std::string_view name) const;

  /// The whole entry, which is refused if it has more than `limit` bytes.
  std::string read(const ZipEntry& entry, std::uint64_t limit) const;
  /// Costs time for `offset` too, so a `ZipReader` suits many ranges of one entry better.
  void read_into(void* to, const ZipEntry& entry, std::uint64_t offset, std::uint64_t count) const;

 private:
  friend class ZipReader;

  void add_entry(std::uint64_t index, std::uint64_t& unclaimed_bytes);

  InputFile file_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  Entries entries_;
};

/// Reads one entry from its start, and verifies its checksum on reaching the end. It must not outlive the archive.
class ZipReader {
 public:
  ZipReader(const ZipArchive& archive, const ZipEntry& entry);

  std::uint64_t position() const noexcept { return position_; }
  void read_into(void* to, std::uint64_t count);
  void skip(std::uint64_t count);

 private:
  void require(std::uint64_t count) const;
  void verify_end();
  [[noreturn]] void damaged(std::string_view reason) const;

  const InputFile& file_;
  const ZipEntry& entry_;
  std::unique_ptr<zip_file, int (*)(zip_file*)> stream_;
  std::uint64_t position_ = 0;
};

}  // namespace tenon::detail
