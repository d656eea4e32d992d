// Fuzzes the .npy reader.

#include <tenon/io/npy.hpp>

#include "tests/fuzz/fuzzer.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace tenon;
  return test::fuzz(bytes, size, [](const std::string& path) {
    const Tensor x = io::load_npy(path);
    test::require_round_trip(x, [&] {
      io::save_npy(path, x);
      return io::load_npy(path);
    });
  });
}
