// Reads ZIP archives through libzip, and checks what their directories claim.

#include "io/zip.hpp"

#include "io/formats.hpp"

#include <zip.h>

#include <algorithm>
#include <vector>

namespace tenon::detail {
namespace {

/// No deflate stream expands by more.
constexpr std::uint64_t max_deflate_ratio = 1032;

std::string zip_error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  return reason;
}

}  // namespace

bool starts_as_zip(std::string_view start) noexcept {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

ZipArchive::ZipArchive(const char* op, const std::string& path) : file_(op, path), archive_(nullptr, zip_discard) {
  if (const std::string start = file_.start(); !starts_as_zip(start)) {
    const std::string_view other = other_format(start);
    file_.refuse("{}", other.empty() ? "is not a ZIP archive: it does not start with PK" : other);
  }
  int code = 0;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (code == ZIP_ER_NOZIP) file_.refuse("is cut short or damaged: the directory that ends a ZIP archive is missing");
  if (!archive_) file_.refuse("is a damaged ZIP archive: {}", zip_error_text(code));

  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(archive_.get(), 0));
  if (count > max_zip_entries) file_.refuse("has {} entries, past the limit of {}", count, max_zip_entries);
  std::uint64_t unclaimed_bytes = file_.size();
  for (std::uint64_t index = 0; index < count; ++index) add_entry(index, unclaimed_bytes);
}

void ZipArchive::add_entry(std::uint64_t index, std::uint64_t& unclaimed_bytes) {
  zip_stat_t status;
  if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &status) != 0) {
    file_.refuse("is a damaged ZIP archive: {}", zip_strerror(archive_.get()));
  }
  const std::string name = status.name;
  if (name.ends_with('/')) return;
  if (status.encryption_method != ZIP_EM_NONE) file_.refuse("is encrypted; unzip it, and zip it without a password");
  const bool is_stored = status.comp_method == ZIP_CM_STORE;
  if (!is_stored && status.comp_method != ZIP_CM_DEFLATE) {
    file_.refuse("compresses \"{}\" by ZIP method {}; zip it again, stored or deflated", excerpt(name),
                 status.comp_method);
  }
  // Entries that shared their bytes would let a small file fill any memory.
  if (status.comp_size > unclaimed_bytes ||
      (is_stored ? status.size != status.comp_size : status.size / max_deflate_ratio > status.comp_size)) {
    file_.refuse("is damaged: it is too small for the {} bytes that \"{}\" claims", status.size, excerpt(name));
  }
  unclaimed_bytes -= status.comp_size;
  if (!entries_.emplace(name, ZipEntry{name, status.size, index, status.crc != 0}).second) {
    file_.refuse("is damaged: \"{}\" appears twice", excerpt(name));
  }
}

const ZipEntry* ZipArchive::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

const ZipEntry& ZipArchive::at(std::string_view name) const {
  const ZipEntry* entry = find(name);
  if (entry == nullptr) file_.refuse("is damaged: it has no entry \"{}\"", excerpt(name));
  return *entry;
}

std::string ZipArchive::read(const ZipEntry& entry, std::uint64_t limit) const {
  if (entry.size > limit) {
    file_.refuse("has {} bytes in \"{}\", past the limit of {}", entry.size, excerpt(entry.name), limit);
  }
  std::string bytes(entry.size, '\0');
  read_into(bytes.data(), entry, 0, entry.size);
  return bytes;
}

void ZipArchive::read_into(void* to, const ZipEntry& entry, std::uint64_t offset, std::uint64_t count) const {
  ZipReader reader(*this, entry);
  reader.skip(offset);
  reader.read_into(to, count);
}

ZipReader::ZipReader(const ZipArchive& archive, const ZipEntry& entry)
    : file_(archive.file_),
      entry_(entry),
      stream_(zip_fopen_index(archive.archive_.get(), entry.index, 0), zip_fclose) {
  if (!stream_) damaged(zip_strerror(archive.archive_.get()));
}

void ZipReader::read_into(void* to, std::uint64_t count) {
  // The checksum is taken while the bytes are still in the cache.
  constexpr std::uint64_t step = 256 << 10;
  require(count);
  for (std::uint64_t done = 0; done < count;) {
    const zip_int64_t got = zip_fread(stream_.get(), static_cast<char*>(to) + done, std::min(step, count - done));
    if (got <= 0) damaged(got < 0 ? zip_file_strerror(stream_.get()) : "it ends too soon");
    done += got;
  }
  position_ += count;
  if (count > 0 && position_ == entry_.size && entry_.has_checksum) verify_end();
}

void ZipReader::skip(std::uint64_t count) {
  require(count);
  std::vector<char> ignored(std::min<std::uint64_t>(count, 64 << 10));
  for (std::uint64_t left = count; left > 0;) {
    const std::uint64_t part = std::min<std::uint64_t>(left, ignored.size());
    read_into(ignored.data(), part);
    left -= part;
  }
}

void ZipReader::require(std::uint64_t count) const {
  if (count > entry_.size - position_)
    damaged(text("it has {} bytes, but {} are needed", entry_.size, position_ + count));
}

/// libzip compares checksums when it is asked for a byte past the end.
void ZipReader::verify_end() {
  char beyond = 0;
  const zip_int64_t got = zip_fread(stream_.get(), &beyond, 1);
  if (got != 0) damaged(got < 0 ? zip_file_strerror(stream_.get()) : "it is longer than the directory says");
}

void ZipReader::damaged(std::string_view reason) const {
  file_.refuse("has a damaged entry \"{}\": {}", excerpt(entry_.name), reason);
}

}  // namespace tenon::detail
