// Fuzzes the readers of .pt files, .npz archives and indexes of shards.

#include <tenon/io/weights.hpp>

#include "tests/fuzz/fuzzer.hpp"

namespace tenon::test {
namespace {

/// Whole and in chunks, which must agree.
void read_weights_both_ways(const std::string& path) {
  const io::WeightsFile file(path);
  for (const auto& [name, x] : io::load(path)) {
    // A broadcast view may be of any size.
    constexpr std::int64_t largest = 1 << 16;
    if (x.numel() <= largest) require_round_trip(x.contiguous(), [&] { return file.get_tensor(name); });
  }
}

}  // namespace
}  // namespace tenon::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  return tenon::test::fuzz(tenon::test::without_checksums(bytes, size), tenon::test::read_weights_both_ways);
}
