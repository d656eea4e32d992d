// Fuzzes the IDX reader.

#include <tenon/io/idx.hpp>

#include "tests/fuzz/fuzzer.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  return tenon::test::fuzz(bytes, size, [](const std::string& path) { tenon::io::load_idx(path).to_vector<double>(); });
}
