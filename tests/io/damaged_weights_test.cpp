// Files of weights that are cut short, inconsistent, or past a limit.

#include "tests/io/weights_support.hpp"

namespace tenon::test {
namespace {

std::string repeated_text(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

TENON_TEST(damaged_weights, every_truncation_is_refused) {
  const ScratchFile scratch;
  for (const char* name : {"views.pt", "views_legacy.pt", "compressed.npz"}) {
    const std::string bytes = file_bytes(weights_fixture(name));
    for (std::size_t size = 0; size < bytes.size(); size += 7) {
      TENON_CHECK_THROWS(FileError, io::load(scratch.holding(bytes.substr(0, size))), scratch.path);
    }
  }
}

TENON_BACKEND_TEST(damaged_weights, a_bad_checksum_leaves_the_model_unchanged) {
  const ScratchFile scratch;
  const nn::Sequential model = fixture_model();
  const nn::Sequential before = nn::clone(model);
  std::string bytes = file_bytes(weights_fixture("cuda.pt"));
  const std::string twelve("\0\0\x40\x41", 4);
  bytes.at(bytes.rfind(twelve)) = 1;
  TENON_CHECK_THROWS(FileError, io::load(scratch.holding(bytes)), "damaged entry", "CRC");
  TENON_CHECK_THROWS(FileError, load_weights(model, scratch.path), "damaged entry", "CRC");
  check_identical(model.state_dict(), before.state_dict());
}

TENON_TEST(damaged_weights, an_archive_cannot_claim_more_than_it_holds) {
  const ScratchFile scratch;
  std::string bytes = file_bytes(weights_fixture("compressed.npz"));
  constexpr std::size_t size_at = 24;
  bytes.replace(bytes.find("PK\x01\x02") + size_at, 4, length_field(2'000'000'000, 4));
  TENON_CHECK_THROWS(FileError, io::load(scratch.holding(bytes)), "too small for the 2000000000 bytes");
}

TENON_TEST(damaged_weights, a_tensor_must_lie_in_its_storage) {
  const ScratchFile scratch;
  const auto load = [&](std::int64_t count, std::int64_t offset, const Shape& shape, const Strides& strides) {
    return io::load(scratch.holding(legacy_torch_file(pickled_tensor(count, offset, shape, strides), {1, 2, 3, 4})));
  };
  check_values(load(4, 1, {2, 1}, {2, INT64_MAX}).at(""), {2, 4});
  TENON_CHECK_THROWS(FileError, load(4, 1, {4}, {1}), "does not fit its storage of 4");
  TENON_CHECK_THROWS(FileError, load(4, 4, {}, {}), "does not fit");
  TENON_CHECK_THROWS(FileError, load(4, 0, {3}, {INT64_MAX}), "does not fit");
  TENON_CHECK_THROWS(FileError, load(4, -1, {1}, {1}), "offset");
  TENON_CHECK_THROWS(FileError, load(4, 3, {2}, {-1}), "not a count");
  TENON_CHECK_THROWS(FileError, load(4, 0, {2}, {}), "do not match");
  TENON_CHECK_THROWS(FileError, load(4, 0, {INT64_MAX, 2}, {0, 0}), "overflows");
  TENON_CHECK_THROWS(FileError, load(std::int64_t{1} << 40, 0, {1}, {1}), "cut short");
}

TENON_TEST(damaged_weights, pickles_have_limits) {
  const ScratchFile scratch;
  const auto load = [&](const std::string& opcodes) { return io::load(scratch.holding(legacy_torch_file(opcodes))); };
  const std::string one = pickled(1);
  BOOST_CHECK_EQUAL(load(one + std::string(64, '\x85')).size(), 1);
  TENON_CHECK_THROWS(FileError, load(one + std::string(100'000, '\x85')), "64 levels");
  TENON_CHECK_THROWS(FileError, load("]2a"), "within itself");
  // Each level lists the one below twice, under a long key.
  const std::string key = pickled(std::string(1000, 'k'));
  TENON_CHECK_THROWS(FileError, load("N" + repeated_text("q1}(" + key + "h1Nh1u", 60)), "unfolds past the limit");
  TENON_CHECK_THROWS(FileError, load("\x8d" + length_field(UINT64_MAX, 8)), "does not end");
  TENON_CHECK_THROWS(FileError, load("R"), "lacks its operands");
  TENON_CHECK_THROWS(FileError, load("h1"), "has not made");
  TENON_CHECK_THROWS(FileError, load("\xff"), "0xff");
  TENON_CHECK_THROWS(FileError, load("}(" + pickled("a.b") + one + pickled("a") + '}' + pickled("b") + one + "su"),
                     "two values", "a.b");
}

TENON_TEST(damaged_weights, an_index_must_match_its_shards) {
  const ScratchFile scratch;
  io::save_safetensors(scratch.folder.path / "one", {{"a", ones({1})}, {"b", ones({1})}});
  io::save_safetensors(scratch.folder.path / "two", {{"a", zeros({1})}, {"b", zeros({1})}});
  const auto load = [&](const std::string& map) { return io::load(scratch.holding("{\"weight_map\": " + map + "}")); };
  check_identical(load(R"({"a": "two", "b": "./one"})"), {{"a", zeros({1})}, {"b", ones({1})}});
  BOOST_CHECK_EQUAL(io::load(scratch.holding("\xef\xbb\xbf\r\n{\"weight_map\": {\"a\": \"one\"}}\r\n")).size(), 2);
  TENON_CHECK_THROWS(FileError, load(R"({"c": "one"})"), "\"c\" in one, which lacks it");
  TENON_CHECK_THROWS(FileError, load(R"({"a": "three"})"), "three cannot be opened", "a shard of " + scratch.path);
  TENON_CHECK_THROWS(FileError, load(R"({"a": "x/../../one"})"), "own folder");
  TENON_CHECK_THROWS(FileError, load(R"({"a": "/one"})"), "own folder");
  TENON_CHECK_THROWS(FileError, load(R"({"a": "a größer file"})"), "is JSON, not weights");
  TENON_CHECK_THROWS(FileError, load(R"({"a": 1})"), "no file name");
  TENON_CHECK_THROWS(FileError, load("[]"), "weight_map");
  TENON_CHECK_THROWS(FileError, load("{"), "damaged JSON");
  TENON_CHECK_THROWS(FileError, load(std::string(100'000, '[')), "limit of 256");
}

}  // namespace
}  // namespace tenon::test
