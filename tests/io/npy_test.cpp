// Reading and writing .npy files, good and bad.

#include "tests/io/file_support.hpp"

namespace tenon::test {
namespace {

struct NpyScratch : ScratchFile {
  Tensor load(const std::string& header, const std::string& elements = "") const {
    return io::load_npy(holding("\x93NUMPY" + length_field(1, 2) + length_field(header.size(), 2) + header + elements));
  }
  Tensor load_as(const std::string& descr, const std::string& shape, const std::string& elements = "") const {
    return load("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + "}", elements);
  }

  DeviceSession session{"cpu"};
};

TENON_BACKEND_TEST(npy, views_are_saved_as_their_values) {
  const ScratchFile scratch;
  for (const DType dtype : all_dtypes) {
    if (dtype == bfloat16) continue;
    const Tensor x = remainder(arange(24), 5).reshape({4, 6}).to(dtype);
    for (const Tensor& view : {x, x.t(), x[1], x.slice(1, 1, 6, 2), x[2].expand({3, 6}), x[1][1], x.narrow(0, 2, 0)}) {
      io::save_npy(scratch.path, view);
      check_identical(io::load_npy(scratch.path), view);
    }
  }
  TENON_CHECK_THROWS(DTypeError, io::save_npy(scratch.path, ones({1}).to(bfloat16)), "bfloat16", "save_safetensors");
  TENON_CHECK_THROWS(ValueError, io::save_npy(scratch.path, {}), "undefined");
}

TENON_TEST(npy, headers_of_other_writers) {
  const NpyScratch scratch;
  const Array columns{{2, 2}, {1, 3, 2, 4}};
  check_close(scratch.load("{\"shape\":(2L,2L,),\n\"fortran_order\":True,\"descr\":\"u1\"}", "\1\2\3\4"), columns);
  check_values(scratch.load_as("=i2", "( 1 , )", "\xfe\xff"), {-2});
  // NumPy reads any byte but 0 as true.
  check_values(scratch.load_as("|b1", "(2,)", "\1\xff").sum(), {2});
}

TENON_TEST(npy, cut_short_anywhere) {
  const NpyScratch scratch;
  for (const char* name : {"f4.npy", "version_2.npy"}) {
    const std::string whole = file_bytes(fixture_file(name));
    BOOST_REQUIRE(!whole.empty());
    for (std::size_t size = 0; size < whole.size(); ++size) {
      TENON_CHECK_THROWS(FileError, io::load_npy(scratch.holding(whole.substr(0, size))), scratch.path);
    }
  }
}

TENON_TEST(npy, impossible_sizes_allocate_nothing) {
  const NpyScratch scratch;
  Device::cpu().reset_peak_stats();
  const std::size_t peak = Device::cpu().pool_stats().peak_allocated_bytes;
  TENON_CHECK_THROWS(FileError, scratch.load_as("<f4", "(100000000,)", "1234"), "4 of the 400000000 bytes");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(4294967296, 4294967296)"), "overflows");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(0, 4294967296, 4294967296)"), "overflows");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(18446744073709551617,)", "1"), "overflows");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(-1, -1)", "1"), "negative");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(1,)", "123"), "2 bytes more");
  std::string axes;
  for (int i = 0; i < 33; ++i) axes += "1,";
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(" + axes + ")", "1"), "limit of 32");
  const std::string long_header = "\x93NUMPY" + length_field(2, 2) + length_field(100'000'001, 4);
  TENON_CHECK_THROWS(FileError, io::load_npy(scratch.holding(long_header)), "100 MB");
  BOOST_CHECK_EQUAL(Device::cpu().pool_stats().peak_allocated_bytes, peak);
}

TENON_TEST(npy, damaged_headers) {
  const NpyScratch scratch;
  const std::string start = "{'descr': '|u1', 'fortran_order': False";
  TENON_CHECK_THROWS(FileError, scratch.load(start + "}", "1"), "needs", "'shape'");
  TENON_CHECK_THROWS(FileError, scratch.load(start + ", 'descr': '|u1'}", "1"), "twice");
  TENON_CHECK_THROWS(FileError, scratch.load(start + ", 'shape': (), 'unit': 'm'}", "1"), "'unit'");
  TENON_CHECK_THROWS(FileError, scratch.load(start + ", 'shape': ()} x", "1"), "expected the end");
  TENON_CHECK_THROWS(FileError, scratch.load(start + ", 'shape"), "closed string");
  TENON_CHECK_THROWS(FileError, scratch.load("{'fortran_order': 0}"), "True or False");
  TENON_CHECK_THROWS(FileError, scratch.load_as("|u1", "(1.5,)", "1"), ".5");
  TENON_CHECK_THROWS(FileError, scratch.load_as("", "()", "12"), "no dtype");
  TENON_CHECK_THROWS(FileError, scratch.load_as("<u8", "()", length_field(1ULL << 63, 8)), "2^63");
  TENON_CHECK_THROWS(FileError, io::load_npy(scratch.holding("\x93NUMPY" + length_field(4, 8))), "version 4.0");
  TENON_CHECK_THROWS(FileError, io::load_npy(scratch.holding("1,2,3\n")), "not a .npy file");
}

}  // namespace
}  // namespace tenon::test
