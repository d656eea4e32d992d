// Loading keeps no more memory resident than the weights plus 10%. A program of its own, since the peak is a process's.

#include "tests/io/weights_support.hpp"
#include "tests/support/child_process.hpp"

#include <zip.h>

#include <iostream>

namespace tenon::test {
namespace {

/// In bytes, from a line of /proc/self/status.
double resident(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

/// Sizes of real layers, which fill no whole number of huge pages.
StateDict awkward_weights() {
  StateDict weights;
  for (int i = 0; i < 32; ++i) {
    for (const int size : {420, 576, 768}) weights["w" + std::to_string(weights.size())] = ones({size, size});
  }
  return weights;
}

void write_in_every_format(const std::filesystem::path& folder) {
  const StateDict weights = awkward_weights();
  io::save_safetensors(folder / "weights.safetensors", weights);
  zip_t* npz = zip_open((folder / "weights.npz").c_str(), ZIP_CREATE, nullptr);
  std::int64_t count = 0;
  for (const auto& [name, x] : weights) count += x.numel();
  std::int64_t offset = 0;
  std::string opcodes = "}(";
  for (const auto& [name, x] : weights) {
    const std::string array = folder / (std::to_string(x.size(0)) + ".npy");
    if (!std::filesystem::exists(array)) io::save_npy(array, x);
    const zip_int64_t entry = zip_file_add(npz, (name + ".npy").c_str(), zip_source_file(npz, array.c_str(), 0, 0), 0);
    zip_set_file_compression(npz, entry, ZIP_CM_DEFLATE, 1);
    opcodes += pickled(name) + pickled_tensor(count, offset, x.shape(), x.strides());
    offset += x.numel();
  }
  zip_close(npz);
  std::ofstream(folder / "weights.pt") << legacy_torch_file(opcodes + 'u', std::vector<float>(count, 1));
}

TENON_TEST(loading_memory, a_small_model_leaves_no_huge_page_partly_used) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "weights.safetensors";
  // Each kind of block reaches just into another huge page.
  const auto write = [&] {
    io::save_safetensors(
        path, {{"a", ones({180'000})}, {"b", ones({180'000})}, {"c", ones({180'000})}, {"d", ones({1'600'000})}});
    return true;
  };
  BOOST_REQUIRE_EQUAL(status_of_child(write), 0);
  const auto fits = [&] {
    const DeviceSession session("cpu");
    const double before = resident("RssAnon:");
    const StateDict weights = io::load(path);
    return resident("RssAnon:") - before < 1.1 * static_cast<double>(std::filesystem::file_size(path));
  };
  BOOST_CHECK_EQUAL(status_of_child(fits), 0);
}

TENON_TEST(loading_memory, stays_within_a_tenth_of_the_weights) {
  const TemporaryFolder folder;
  BOOST_REQUIRE_EQUAL(status_of_child([&] { return write_in_every_format(folder.path), true; }), 0);
  const auto bytes = static_cast<double>(std::filesystem::file_size(folder.path / "weights.safetensors"));
  for (const char* name : {"weights.safetensors", "weights.npz", "weights.pt"}) {
    for (const bool into_model : {false, true}) {
      const auto fits = [&] {
        const DeviceSession session("cpu");
        ones({2}).sum().item<float>();  // Brings in the library's code.
        const double before = resident("VmRSS:");
        const std::string path = folder.path / name;
        into_model ? void(load_weights(BufferHolder(awkward_weights()), path)) : void(io::load(path));
        const double ratio = (resident("VmHWM:") - before) / bytes;
        std::cout << name << (into_model ? " into a model: " : ": ") << ratio << std::endl;
        return ratio > 0.95 && ratio < 1.1;
      };
      BOOST_CHECK_EQUAL(status_of_child(fits), 0);
    }
  }
}

TENON_TEST(loading_memory, empty_cache_returns_pages_of_a_segment_in_use) {
  const DeviceSession session("cpu");
  const Tensor first = ones({1});
  const Tensor kept = ones({1 << 20});
  ones({8 << 20}).sum().item<float>();
  const double before = resident("VmRSS:");
  session.device().empty_cache();
  BOOST_CHECK_GE(before - resident("VmRSS:"), 28 << 20);
  BOOST_CHECK_EQUAL(kept.sum().item<float>(), 1 << 20);
}

}  // namespace
}  // namespace tenon::test
