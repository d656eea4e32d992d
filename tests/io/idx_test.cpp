// Reading IDX files, good and bad.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <zlib.h>

#include <fstream>

namespace tenon::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes idx_file(std::uint8_t type, const Shape& shape, const Bytes& elements) {
  Bytes bytes{0, 0, type, static_cast<std::uint8_t>(shape.size())};
  for (const int64_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes.push_back(static_cast<std::uint8_t>(size >> shift));
  }
  bytes.insert(bytes.end(), elements.begin(), elements.end());
  return bytes;
}

struct Scratch {
  void write(const Bytes& bytes, bool gzipped) const {
    gzFile file = gzopen(path.c_str(), gzipped ? "wb" : "wbT");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
  }
  Tensor load(const Bytes& bytes, bool gzipped = false) const {
    write(bytes, gzipped);
    return io::load_idx(path);
  }

  DeviceSession session{"cpu"};
  TemporaryFolder folder;
  std::string path = folder.path / "some images";
};

TENON_BACKEND_TEST(idx, loads_to_the_host_gzipped_or_not) {
  const Scratch scratch;
  const auto active = session.activate();
  const Array expected = generate({300, 28, 28}, [](const Position& at) { return (at[0] + at[1] * at[2]) % 256; });
  for (const bool gzipped : {false, true}) {
    const Bytes pixels(expected.values.begin(), expected.values.end());
    const Tensor images = scratch.load(idx_file(0x08, expected.shape, pixels), gzipped);
    BOOST_CHECK(images.dtype() == uint8 && images.device().is_cpu());
    check_close(images, expected);
  }
}

TENON_TEST(idx, every_element_type_is_big_endian) {
  const Scratch scratch;
  const auto check = [&](std::uint8_t type, const Bytes& bytes, DType dtype, double value) {
    const Tensor loaded = scratch.load(idx_file(type, {1}, bytes));
    BOOST_CHECK_EQUAL(loaded.dtype(), dtype);
    check_values(loaded, {value}, exact);
  };
  check(0x09, {0xfe}, int8, -2);
  check(0x0b, {0xfe, 0x01}, int16, -511);
  check(0x0c, {0xff, 0xff, 0xfe, 0x01}, int32, -511);
  check(0x0d, {0xbf, 0xc0, 0, 0}, float32, -1.5);
  check(0x0e, {0xbf, 0xf8, 0, 0, 0, 0, 0, 0}, float64, -1.5);
  check_close(scratch.load(idx_file(0x08, {0, 28}, {})), filled({0, 28}, 0));
}

TENON_TEST(idx, cut_short_anywhere) {
  const Scratch scratch;
  for (const bool gzipped : {false, true}) {
    scratch.write(idx_file(0x08, {2, 3}, {1, 2, 3, 4, 5, 6}), gzipped);
    for (auto size = std::filesystem::file_size(scratch.path); size-- > 0;) {
      BOOST_TEST_INFO_SCOPE(size << " bytes, gzipped " << gzipped);
      std::filesystem::resize_file(scratch.path, size);
      TENON_CHECK_THROWS(FileError, io::load_idx(scratch.path), scratch.path);
    }
  }
}

TENON_TEST(idx, wrong_contents) {
  const Scratch scratch;
  TENON_CHECK_THROWS(FileError, scratch.load(idx_file(0x08, {2}, {1, 2, 3})), scratch.path);
  TENON_CHECK_THROWS(FileError, scratch.load(idx_file(0x07, {1}, {1})), scratch.path, "IDX");
  TENON_CHECK_THROWS(FileError, scratch.load({'<', 'h', 't', 'm', 'l', '>'}), scratch.path, "IDX");
  // Neither header may be trusted with an allocation.
  TENON_CHECK_THROWS(FileError, scratch.load(idx_file(0x08, {1 << 30, 1 << 20}, {1}), true), scratch.path);
  TENON_CHECK_THROWS(FileError, scratch.load(idx_file(0x0e, {1 << 30, 1 << 30, 1 << 30}, {})), scratch.path);

  scratch.write(idx_file(0x08, {2}, {1, 2}), true);
  std::fstream(scratch.path, std::ios::in | std::ios::out).seekp(-8, std::ios::end) << "!!!!";  // The checksum.
  TENON_CHECK_THROWS(FileError, io::load_idx(scratch.path), scratch.path);
}

TENON_TEST(idx, missing) {
  const Scratch scratch;
  TENON_CHECK_THROWS(FileError, io::load_idx(scratch.path + "/labels"), scratch.path, "No such file");
  TENON_CHECK_THROWS(FileError, io::load_idx(scratch.folder.path), scratch.folder.path, "directory");
}

}  // namespace
}  // namespace tenon::test
