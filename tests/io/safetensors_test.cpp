// Reading and writing safetensors files, good and bad.

#include "tests/io/file_support.hpp"

#include <sys/stat.h>

namespace tenon::test {
namespace {

struct SafetensorsScratch : ScratchFile {
  StateDict load(const std::string& json, const std::string& data = "") const {
    return io::load_safetensors(holding(length_field(json.size(), 8) + json + data));
  }

  DeviceSession session{"cpu"};
};

std::string header_entry(const std::string& name, const std::string& shape, const std::string& offsets,
                         const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + '}';
}

TENON_BACKEND_TEST(safetensors, views_are_saved_as_their_values) {
  const ScratchFile scratch;
  StateDict tensors{{"", randn({3}, {.requires_grad = true}) * 2}};
  for (const DType dtype : all_dtypes) {
    const Tensor x = remainder(arange(15), 4).reshape({3, 5}).to(dtype);
    for (const Tensor& view : {x, x.t(), x[1], x.slice(1, 1, 5, 2), x[2].expand({3, 5}), x[1][1], x.narrow(0, 2, 0)}) {
      tensors.emplace(std::to_string(tensors.size()), view);
    }
  }
  io::save_safetensors(scratch.path, tensors);
  check_identical(io::load_safetensors(scratch.path), tensors);
}

TENON_BACKEND_TEST(safetensors, every_tensor_is_aligned) {
  const ScratchFile scratch;
  const int64_t mark = 0x0102030405060708;
  io::save_safetensors(scratch.path, {{"a", ones({3}).to(uint8)}, {"b", tensor(mark)}});
  const std::size_t found = file_bytes(scratch.path).find(length_field(mark, 8));
  BOOST_CHECK_EQUAL(found % 8, 0);
}

TENON_TEST(safetensors, any_key_order_and_unknown_fields) {
  const SafetensorsScratch scratch;
  const StateDict tensors = scratch.load(
      R"( {"a": {"data_offsets": [1, 3], "x": {"shape": [[], {"y": null}], "z": -1.5}, "shape": [2], "dtype": "U8"},)"
      R"("__metadata__": null,)" +
          header_entry("\\u00e9", "[]", "[0,1]") + "," + header_entry("none", "[0]", "[1,1]") + "}  ",
      "\1\2\3");
  check_values(tensors.at("a"), {2, 3});
  check_values(tensors.at("é"), {1});
  check_values(tensors.at("none"), {});
}

TENON_TEST(safetensors, a_header_length_may_look_like_a_pickle) {
  const SafetensorsScratch scratch;
  BOOST_CHECK(scratch.load("{}" + std::string(0x280 - 2, ' ')).empty());
}

TENON_TEST(safetensors, cut_short_anywhere) {
  const SafetensorsScratch scratch;
  const std::string whole = file_bytes(fixture_file("odd.safetensors"));
  BOOST_REQUIRE(!whole.empty());
  for (std::size_t size = 1; size < whole.size(); ++size) {
    TENON_CHECK_THROWS(FileError, io::SafetensorsFile(scratch.holding(whole.substr(0, size))), scratch.path,
                       "cut short");
  }
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.holding("")), "is empty");

  const io::SafetensorsFile file(scratch.holding(whole));
  TENON_CHECK_THROWS(FileError, file.get_tensor("other"), "no tensor \"other\"");
  std::filesystem::resize_file(scratch.path, 8);
  TENON_CHECK_THROWS(FileError, file.get_tensor("scalar"), "while it was open");
}

TENON_TEST(safetensors, inconsistent_sizes_allocate_nothing) {
  const SafetensorsScratch scratch;
  Device::cpu().reset_peak_stats();
  const std::size_t peak = Device::cpu().pool_stats().peak_allocated_bytes;
  const auto load = [&](const std::string& shape, const std::string& offsets, const std::string& data) {
    return scratch.load("{" + header_entry("a", "[2]", "[0,2]") + "," + header_entry("b", shape, offsets) + "}", data);
  };
  TENON_CHECK_THROWS(FileError, load("[2]", "[1,3]", "123"), "\"b\" starts at byte 1", "end at 2");
  TENON_CHECK_THROWS(FileError, load("[1]", "[3,4]", "1234"), "\"b\" starts at byte 3", "end at 2");
  TENON_CHECK_THROWS(FileError, load("[1]", "[2,3]", "1234"), "1 bytes more");
  TENON_CHECK_THROWS(FileError, load("[5]", "[2,3]", "123"), "has 1 bytes", "U8 [5] needs 5");
  TENON_CHECK_THROWS(FileError, load("[1000000000]", "[2,1000000002]", "123"), "3 of the 1000000002 bytes");
  TENON_CHECK_THROWS(FileError, load("[4294967296,4294967296]", "[2,2]", "12"), "\"b\"", "overflows");
  for (const char* shape : {"[-1]", "[1.0]", "[9223372036854775808]", "[1e400]", "[[1]]", "[\"1\"]", "1", "{}"}) {
    TENON_CHECK_THROWS(FileError, load(shape, "[2,3]", "123"), "damaged header");
  }
  for (const char* offsets : {"[3,2]", "[2]", "[2,3,4]", "[2,18446744073709551615]", "null"}) {
    TENON_CHECK_THROWS(FileError, load("[1]", offsets, "123"), "data_offsets of \"b\"");
  }
  std::string axes = "[1";
  for (int i = 0; i < 32; ++i) axes += ",1";
  TENON_CHECK_THROWS(FileError, load(axes + "]", "[2,3]", "123"), "limit of 32");
  BOOST_CHECK_EQUAL(Device::cpu().pool_stats().peak_allocated_bytes, peak);
}

TENON_TEST(safetensors, a_header_past_the_limit) {
  const SafetensorsScratch scratch;
  // The file is long enough, so only the limit can refuse it.
  std::filesystem::resize_file(scratch.holding(length_field(100'000'001, 8) + "{}"), 100'000'009);
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.path), "100000001", "100 MB");
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.holding(length_field(-1, 8) + "{}")), "100 MB");
}

TENON_TEST(safetensors, damaged_headers) {
  const SafetensorsScratch scratch;
  const std::string empty = header_entry("a", "[0]", "[0,0]");
  TENON_CHECK_THROWS(FileError, scratch.load("{" + empty + "," + empty + "}"), "\"a\" appears twice");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"a":{"dtype":"U8","dtype":"I8"}})"), "\"dtype\" appears twice");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"__metadata__":{},"__metadata__":{}})"), "twice");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"__metadata__":{"k":"1","k":"2"}})"), "\"k\" appears twice");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"__metadata__":{"k":1}})"), "\"k\" must be a string");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"a":{"dtype":"U8","shape":[0]}})"), "\"a\" needs");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"a":{"dtype":8}})"), "dtype of \"a\" must be a string");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"a\u001b":[]})"), "\"a?\" must be a JSON object");
  TENON_CHECK_THROWS(FileError, scratch.load(R"({"a":{"x":)" + std::string(100'000, '[')), "nested too deeply");
  TENON_CHECK_THROWS(FileError, scratch.load("[]"), "must be a JSON object");
  TENON_CHECK_THROWS(FileError, scratch.load(std::string("{}\0x", 4)), "zero byte");
  for (const char* json : {"", "{", "{}{}", "{\"\xff\":{}}", R"({"\ud800":{}})"}) {
    TENON_CHECK_THROWS(FileError, scratch.load(json), "not JSON");
  }
}

TENON_TEST(safetensors, not_a_file) {
  const SafetensorsScratch scratch;
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.path), scratch.path, "No such file");
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.folder.path), "directory");
  BOOST_REQUIRE_EQUAL(mkfifo(scratch.path.c_str(), 0600), 0);
  TENON_CHECK_THROWS(FileError, io::load_safetensors(scratch.path), "pipe");
  TENON_CHECK_THROWS(FileError, io::save_safetensors(scratch.path, {}), "pipe");
}

TENON_BACKEND_TEST(safetensors, what_cannot_be_saved) {
  const ScratchFile scratch;
  const Tensor x = ones({1});
  TENON_CHECK_THROWS(ValueError, io::save_safetensors(scratch.path, {{"a", Tensor()}}), "\"a\" is undefined");
  TENON_CHECK_THROWS(ValueError, io::save_safetensors(scratch.path, {{"__metadata__", x}}), "reserved");
  TENON_CHECK_THROWS(ValueError, io::save_safetensors(scratch.path, {{"caf\xe9", x}}), "UTF-8");
  TENON_CHECK_THROWS(ValueError, io::save_safetensors(scratch.path, {}, {.metadata = {{"k", "\xff"}}}), "UTF-8");
  TENON_CHECK_THROWS(CompileError, frozen([&] { io::save_safetensors(scratch.path, {{"a", x}}); })(), "outside");
  TENON_CHECK_THROWS(CompileError, frozen([] { io::load_safetensors(fixture_file("odd.safetensors")); })(), "outside");
  BOOST_CHECK_EQUAL(scratch.files_in_folder(), 0);
}

}  // namespace
}  // namespace tenon::test
