// Fuzzes the reader of exported models.

#include <tenon/nn/exported.hpp>

#include "tests/fuzz/fuzzer.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace tenon;
  return test::fuzz(test::without_checksums(bytes, size), [](const std::string& path) {
    const std::size_t parameters = inspect_exported(path).parameters.size();
    test::require(load_exported(path).parameters().size() == parameters);
  });
}
