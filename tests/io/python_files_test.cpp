// Files that NumPy, PyTorch and the safetensors package wrote, in tests/fixtures/make_files.py.

#include "tests/io/file_support.hpp"

namespace tenon::test {
namespace {

const std::map<std::string, DType> dtype_of_code{{"b1", bool_}, {"u1", uint8},   {"i1", int8},    {"u2", int32},
                                                 {"i2", int16}, {"u4", uint32},  {"i4", int32},   {"u8", int64},
                                                 {"i8", int64}, {"f2", float16}, {"f4", float32}, {"f8", float64}};

void check_python_sample(const Tensor& x, const std::string& code, DType dtype) {
  BOOST_TEST_INFO_SCOPE(code);
  const std::map<char, Line> values{{'b', {1, 0, 0, 1, 1, 0}},
                                    {'u', {0, 1, 2, 3, 100, code == "u1" ? 200.0 : 50256.0}},
                                    {'i', {0, 1, -2, 3, -100, 127}},
                                    {'f', {0, 1.5, -2, 0.25, -inf, nan}}};
  BOOST_CHECK(x.device().is_cpu() && x.dtype() == dtype);
  check_close(x, Array{{2, 3}, values.at(code[0])}, exact);
}

/// Where Tenon's copy of a fixture goes; `make_files.py --check` reads a folder of them.
std::string rewritten_path(const ScratchFile& scratch, const std::string& name) {
  const char* kept = std::getenv("TENON_TEST_REWRITTEN");
  return (kept != nullptr ? kept : scratch.folder.path) / name;
}

TENON_BACKEND_TEST(python_files, npy_of_every_type_order_and_version) {
  const auto load = [](const std::string& name) { return io::load_npy(fixture_file(name + ".npy")); };
  for (const auto& [code, dtype] : dtype_of_code) check_python_sample(load(code), code, dtype);
  for (const std::string code : {"u2", "i8", "f2", "f4"}) {
    check_python_sample(load(code + "_big_endian"), code, dtype_of_code.at(code));
  }
  for (const char* name : {"version_2", "version_3"}) check_python_sample(load(name), "f4", float32);
  check_identical(load("fortran"), arange(24, int16).reshape({2, 3, 4}));
  BOOST_CHECK(load("fortran").is_contiguous());
  check_identical(load("scalar"), tensor(2.5, {.dtype = float64}));
  check_identical(load("empty"), zeros({2, 0, 3}));
}

TENON_BACKEND_TEST(python_files, npy_is_written_as_numpy_writes_it) {
  const ScratchFile scratch;
  for (const std::string name : {"b1", "u1", "u4", "i4", "i8", "f2", "f4", "f8", "scalar", "vector", "empty"}) {
    const std::string path = rewritten_path(scratch, name + ".npy");
    io::save_npy(path, io::load_npy(fixture_file(name + ".npy")).to(session.device()));
    BOOST_CHECK_MESSAGE(file_bytes(path) == file_bytes(fixture_file(name + ".npy")), name);
  }
}

TENON_BACKEND_TEST(python_files, safetensors_of_every_type) {
  const StateDict tensors = io::load_safetensors(fixture_file("types.safetensors"));
  BOOST_CHECK_EQUAL(tensors.size(), dtype_of_code.size() + 1);
  for (const auto& [code, dtype] : dtype_of_code) check_python_sample(tensors.at(code), code, dtype);
  check_python_sample(tensors.at("bf16"), "f", bfloat16);
}

TENON_BACKEND_TEST(python_files, safetensors_with_odd_names_and_shapes) {
  const std::string path = fixture_file("odd.safetensors");
  check_identical(io::load_safetensors(path),
                  {{"scalar", tensor(2.5)}, {"empty", zeros({2, 0, 3})}, {"größe.重み \"😀\"\n", arange(3)}});
  BOOST_CHECK((io::SafetensorsFile(path).metadata() == io::Metadata{{"note", "naïve\t\\"}}));
  BOOST_CHECK(io::load_safetensors(fixture_file("nothing.safetensors")).empty());
}

TENON_BACKEND_TEST(python_files, safetensors_survive_rewriting) {
  const ScratchFile scratch;
  for (const char* name : {"types.safetensors", "odd.safetensors", "nothing.safetensors"}) {
    const io::SafetensorsFile original(fixture_file(name));
    StateDict tensors;
    for (const std::string& key : original.keys()) tensors[key] = original.get_tensor(key).to(session.device());
    const std::string path = rewritten_path(scratch, name);
    io::save_safetensors(path, tensors, {.metadata = original.metadata()});
    check_identical(io::load_safetensors(path), tensors);
    BOOST_CHECK(io::SafetensorsFile(path).metadata() == original.metadata());
  }
}

TENON_BACKEND_TEST(python_files, float8) {
  check_identical(io::load_safetensors(fixture_file("float8.safetensors")).at("a"), ones({2}).to(float8_e4m3fn));
}

TENON_BACKEND_TEST(python_files, elements_that_no_dtype_holds) {
  TENON_CHECK_THROWS(FileError, io::load_npy(fixture_file("objects.npy")), "objects.npy", "pickled");
  TENON_CHECK_THROWS(FileError, io::load_npy(fixture_file("structured.npy")), "each field");
}

TENON_TEST(python_files, every_reader_says_how_to_read_another_format) {
  const ScratchFile scratch;
  const std::vector<std::function<void(const std::string&)>> readers{
      io::load_safetensors, io::load_npy, io::load_idx, [](const std::string& path) { load_checkpoint(path, {}); }};
  for (const auto& read : readers) {
    // Under another name, since the contents must decide.
    const auto read_copy = [&](const char* name) { read(scratch.holding(file_bytes(fixture_file(name)))); };
    TENON_CHECK_THROWS(FileError, read_copy("weights.pt"), scratch.path, "PyTorch", "io::load");
    TENON_CHECK_THROWS(FileError, read_copy("legacy.pt"), scratch.path, "PyTorch", "io::load");
    TENON_CHECK_THROWS(FileError, read_copy("arrays.npz"), scratch.path, ".npz", "io::load");
    TENON_CHECK_THROWS(FileError, read(scratch.holding("version https://git-lfs.github.com/spec/v1\n")),
                       "git lfs pull");
    TENON_CHECK_THROWS(FileError, read(scratch.holding("<!DOCTYPE html>")), "web page");
  }
  TENON_CHECK_THROWS(FileError, io::load_npy(fixture_file("odd.safetensors")), "io::load_safetensors");
  TENON_CHECK_THROWS(FileError, io::load_safetensors(fixture_file("f4.npy")), "io::load_npy");
  TENON_CHECK_THROWS(FileError, io::load_npy(fixture_file("i2.idx.gz")), "gunzip");
}

}  // namespace
}  // namespace tenon::test
