// Loads NVRTC, and compiles kernel sources through the disk cache.

#include "backends/cuda/nvrtc.hpp"

#include "backends/cuda/shared_library.hpp"
#include "core/fail.hpp"
#include "kernels/cuda/device_headers.hpp"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <gsl/narrow>
#include <gsl/util>

#define TENON_NVRTC(function, ...) check(TENON_IMPORT(nvrtc(), function)(__VA_ARGS__), #function)

namespace tenon::detail::cuda {
namespace {

const SharedLibrary& nvrtc() {
  static const SharedLibrary library(text("libnvrtc.so.{}", CUDA_VERSION / 1000),
                                     "NVRTC is missing: install the CUDA Toolkit, or add it to LD_LIBRARY_PATH");
  return library;
}

void check(nvrtcResult result, const char* function) {
  if (result == NVRTC_SUCCESS) return;
  fail<DeviceError>("{} failed: {}", function, TENON_IMPORT(nvrtc(), nvrtcGetErrorString)(result));
}

std::pair<int, int> nvrtc_version() {
  std::pair<int, int> version;
  TENON_NVRTC(nvrtcVersion, &version.first, &version.second);
  return version;
}

/// The newest architecture that NVRTC knows, up to `wanted`.
int nearest_architecture(int wanted) {
  int count = 0;
  TENON_NVRTC(nvrtcGetNumSupportedArchs, &count);
  std::vector<int> known(count);
  TENON_NVRTC(nvrtcGetSupportedArchs, known.data());
  int nearest = 0;
  for (const int architecture : known) nearest = architecture <= wanted ? std::max(nearest, architecture) : nearest;
  return nearest;
}

nvrtcProgram create_program(const std::string& source) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : device_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  TENON_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "tenon.cu", gsl::narrow<int>(names.size()), texts.data(),
              names.data());
  return program;
}

template <class Measure, class Read>
std::string read_result(nvrtcProgram program, Measure measure, Read read) {
  std::size_t size = 0;
  check(measure(program, &size), "measuring NVRTC's result");
  std::string result(size, '\0');
  check(read(program, result.data()), "reading NVRTC's result");
  return result;
}

}  // namespace

void require_nvrtc() { nvrtc(); }
std::string nvrtc_version_text() { return text("{}.{}", nvrtc_version().first, nvrtc_version().second); }

Compiler::Compiler(int architecture, Effort effort) {
  const int nearest = nearest_architecture(architecture);
  const std::pair version = nvrtc_version();
  knows_card_ = nearest == architecture;
  const char* const variant = architecture == 90 ? "a" : "";  // With the instructions that only Hopper has.
  // A contracted multiply-add would round differently from the CPU, and a fused program from its parts.
  options_ = {text("--gpu-architecture={}_{}{}", knows_card_ ? "sm" : "compute", nearest, variant), "--fmad=false",
              "--std=c++17", "--device-as-default-execution-space", "--minimal"};
  if (version >= std::pair(12, 9)) options_.emplace_back("--no-cache");  // Its own would start the driver.
  if (version >= std::pair(12, 9) && effort == Effort::OnlyCheck) options_.emplace_back("--Ofast-compile=max");

  identity_ = text("NVRTC {}.{}\n", version.first, version.second);
  for (const std::string& option : options_) identity_ += option + "\n";
  for (const DeviceHeader& header : device_headers()) identity_ += text("{} {}\n", header.name, digest(header.text));
}

std::string Compiler::compile(const std::string& source) const {
  nvrtcProgram program = create_program(source);
  const auto destroy = gsl::finally([&] { TENON_IMPORT(nvrtc(), nvrtcDestroyProgram)(&program); });
  std::vector<const char*> options(options_.size());
  std::ranges::transform(options_, options.begin(), &std::string::c_str);
  const auto count = gsl::narrow<int>(options.size());
  if (TENON_IMPORT(nvrtc(), nvrtcCompileProgram)(program, count, options.data()) != NVRTC_SUCCESS) {
    const std::string log =
        read_result(program, TENON_IMPORT(nvrtc(), nvrtcGetProgramLogSize), TENON_IMPORT(nvrtc(), nvrtcGetProgramLog));
    fail<DeviceError>("NVRTC could not compile a kernel:\n{}\n{}", log.c_str(), source);
  }
  if (knows_card_) {
    return read_result(program, TENON_IMPORT(nvrtc(), nvrtcGetCUBINSize), TENON_IMPORT(nvrtc(), nvrtcGetCUBIN));
  }
  return read_result(program, TENON_IMPORT(nvrtc(), nvrtcGetPTXSize), TENON_IMPORT(nvrtc(), nvrtcGetPTX));
}

std::string Compiler::compile(const std::string& source, const DiskCache& cache) const {
  const std::string key = identity_ + source;
  if (std::optional<std::string> found = cache.find(key)) return std::move(*found);
  std::string code = compile(source);
  cache.store(key, code);
  return code;
}

}  // namespace tenon::detail::cuda
