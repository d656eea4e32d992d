// A plug-in whose two GPUs are test backends. TENON_FAKE_PLUGIN picks a way for it to fail, or the name `npu`.

#include "tests/support/test_backend.hpp"

#include <cstdlib>

namespace tenon::test {
namespace {

bool fails_by(std::string_view fault) {
  const char* chosen = std::getenv("TENON_FAKE_PLUGIN");
  return chosen != nullptr && chosen == fault;
}

int device_count() {
  if (fails_by("driver")) throw DeviceError("the fake driver is missing");
  if (fails_by("foreign")) throw std::runtime_error("the vendor's library failed");
  return fails_by("count") ? 0 : 2;
}

std::shared_ptr<BackendDevice> open(int ordinal) {
  if (fails_by("open")) throw DeviceError("the fake card is busy");
  if (fails_by("null device")) return nullptr;
  const char* name = fails_by("npu") ? "npu:" : "cuda:";
  return std::make_shared<TestBackend>(TestBackendOptions{.id = name + std::to_string(ordinal)});
}

}  // namespace

extern "C" const backend::Plugin* tenon_backend_plugin() {
  static const backend::Plugin plugin{fails_by("abi") ? 999 : backend::abi_version, device_count,
                                      fails_by("incomplete") ? nullptr : open};
  return fails_by("null") ? nullptr : &plugin;
}

}  // namespace tenon::test
