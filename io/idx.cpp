// Reads IDX files, gzipped or not.

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "io/formats.hpp"

#include <tenon/io/idx.hpp>
#include <tenon/ops/creation.hpp>

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace tenon::io {
namespace {

using detail::fail;
using Bytes = std::vector<std::uint8_t>;

/// zlib reads a plain file as it is.
class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail<FileError>("load_idx: cannot open {}: {}", path, std::generic_category().message(errno));
  }

  /// Grows as bytes arrive, so that a damaged header cannot ask for memory that the file does not fill.
  Bytes read_up_to(std::size_t count) {
    constexpr std::size_t piece = 1 << 22;
    Bytes bytes;
    while (bytes.size() < count && gzeof(file_.get()) == 0) {
      const std::size_t done = bytes.size();
      bytes.resize(std::min(count, done + piece));
      bytes.resize(done + gzfread(bytes.data() + done, 1, bytes.size() - done, file_.get()));
      int code = Z_OK;
      const char* message = gzerror(file_.get(), &code);
      if (code == Z_BUF_ERROR) fail<FileError>("load_idx: {} is cut short: its gzip stream is truncated", path_);
      if (code != Z_OK) fail<FileError>("load_idx: cannot read {}", message);
    }
    return bytes;
  }

  Bytes read(std::size_t count, const char* part) {
    Bytes bytes = read_up_to(count);
    if (bytes.size() < count) {
      fail<FileError>("load_idx: {} is cut short: it has {} of the {} bytes of its {}", path_, bytes.size(), count,
                      part);
    }
    return bytes;
  }

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

template <class Stored>
std::vector<Stored> from_big_endian(Bytes bytes) {
  std::vector<Stored> values(bytes.size() / sizeof(Stored));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint8_t* first = bytes.data() + i * sizeof(Stored);
    if (std::endian::native == std::endian::little) std::reverse(first, first + sizeof(Stored));
    std::memcpy(&values[i], first, sizeof(Stored));
  }
  return values;
}

template <class Stored>
Tensor read_elements(const std::string& path, Reader& reader, std::size_t rank) {
  const Shape shape = from_big_endian<std::uint32_t>(reader.read(4 * rank, "header"));
  std::size_t count = 0;
  try {
    count = detail::checked_count("load_idx", shape);
  } catch (const ShapeError& error) {
    fail<FileError>("{}, in {}", error.what(), path);
  }
  Bytes bytes = reader.read(count * sizeof(Stored), "elements");
  if (!reader.read_up_to(1).empty()) fail<FileError>("load_idx: {} is longer than its shape {} needs", path, shape);
  return tensor(from_big_endian<Stored>(std::move(bytes)), shape, {.device = Device::cpu()});
}

[[noreturn]] void refuse_as_idx(const std::string& path, Reader& reader, const Bytes& magic) {
  const Bytes more = reader.read_up_to(detail::telling_bytes);
  const std::string start = std::string(magic.begin(), magic.end()).append(more.begin(), more.end());
  if (const std::string_view other = detail::other_format(start); !other.empty()) {
    fail<FileError>("load_idx: {} is not an IDX file: it {}", path, other);
  }
  fail<FileError>("load_idx: {} is not an IDX file: it starts with the bytes {:02x} {:02x} {:02x}", path, magic[0],
                  magic[1], magic[2]);
}

}  // namespace

Tensor load_idx(const std::string& path) {
  Reader reader(path);
  const Bytes magic = reader.read(4, "header");
  const std::size_t rank = magic[3];
  switch (magic[0] == 0 && magic[1] == 0 ? magic[2] : 0) {
    case 0x08: return read_elements<std::uint8_t>(path, reader, rank);
    case 0x09: return read_elements<std::int8_t>(path, reader, rank);
    case 0x0B: return read_elements<std::int16_t>(path, reader, rank);
    case 0x0C: return read_elements<std::int32_t>(path, reader, rank);
    case 0x0D: return read_elements<float>(path, reader, rank);
    case 0x0E: return read_elements<double>(path, reader, rank);
    default: refuse_as_idx(path, reader, magic);
  }
}

}  // namespace tenon::io
