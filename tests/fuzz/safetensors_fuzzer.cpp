// Fuzzes the safetensors reader.

#include <tenon/io/safetensors.hpp>

#include "tests/fuzz/fuzzer.hpp"

namespace tenon::test {
namespace {

void read_every_tensor(const std::string& path) {
  const io::SafetensorsFile file(path);
  for (const std::string& name : file.keys()) {
    const Tensor x = file.get_tensor(name);
    require_round_trip(x, [&] {
      io::save_safetensors(path, {{name, x}}, {.metadata = file.metadata()});
      const io::SafetensorsFile saved(path);
      require(saved.metadata() == file.metadata());
      return saved.get_tensor(name);
    });
  }
}

}  // namespace
}  // namespace tenon::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  // Most changes to the JSON move its end, so try each input with a header length that fits it too.
  std::string fitted(reinterpret_cast<const char*>(bytes), size);
  if (const std::size_t last = fitted.rfind('}'); last != std::string::npos && last >= 8) {
    const std::uint64_t length = std::min(fitted.find_first_not_of(' ', last + 1), size) - 8;
    std::memcpy(fitted.data(), &length, sizeof(length));
    tenon::test::fuzz(fitted, tenon::test::read_every_tensor);
  }
  return tenon::test::fuzz(bytes, size, tenon::test::read_every_tensor);
}
