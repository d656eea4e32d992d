// A process looks for its plug-in only once, so these cases are a program of their own, and each runs in a child.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <sys/wait.h>

#include <fstream>

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

/// It has another name on disk, so that no copy of the build can take it for the real one.
fs::path fake_plugin() { return fs::read_symlink("/proc/self/exe").replace_filename("libfake_plugin.so"); }

/// What `describe` returns or throws in a new process that finds `library` as the CUDA plug-in.
std::string with_plugin(const fs::path& library, const char* fault, const std::function<std::string()>& describe) {
  const TemporaryFolder folder;
  fs::create_symlink(library, folder.path / "libtenon_cuda.so");
  const ScopedVariable search_path("TENON_BACKEND_PATH", ("/no/such/folder:" + folder.path.string()).c_str());
  const ScopedVariable device("TENON_DEVICE", nullptr);
  const ScopedVariable chosen_fault("TENON_FAKE_PLUGIN", fault);
  const fs::path answer = folder.path / "answer";
  if (fork() == 0) {
    try {
      std::ofstream(answer) << describe();
    } catch (const std::exception& error) {
      std::ofstream(answer) << "threw " << error.what();
    }
    _exit(0);
  }
  wait(nullptr);
  return printed(std::ifstream(answer).rdbuf());
}

std::string automatic_choice() {
  const DeviceSession session;
  return printed(ones({1}).device()) + " because " + session.reason();
}

std::string choice_by_name() { return DeviceSession("cuda").reason(); }

TENON_TEST(plugin, a_gpu_is_preferred) {
  check_mentions(with_plugin(fake_plugin(), nullptr, automatic_choice), {"cuda:0 because Test backend is available"});
}

TENON_TEST(plugin, ordinals) {
  const auto choices = [] {
    const DeviceSession earlier;
    GpuContext::set_device(1);
    std::string seen = printed(earlier.device()) + " " + printed(DeviceSession().device());
    for (const DeviceInfo& info : GpuContext::devices()) seen += " " + info.id;
    return seen + (Device("cuda") == GpuContext::open(1) ? " shared" : " separate");
  };
  BOOST_CHECK_EQUAL(with_plugin(fake_plugin(), nullptr, choices), "cuda:0 cuda:1 cuda:0 cuda:1 shared");
  check_mentions(with_plugin(fake_plugin(), nullptr, [] { return Device("cuda:2").id(); }), {"threw cuda:2", "0 to 1"});
}

TENON_TEST(plugin, every_failure_keeps_its_reason) {
  const auto check = [](const fs::path& library, const char* fault, const std::string& reason) {
    check_mentions(with_plugin(library, fault, automatic_choice), {"cpu because", reason});
    check_mentions(with_plugin(library, fault, choice_by_name), {"threw", reason});
  };
  check(fake_plugin(), "abi", "ABI 999");
  check(fake_plugin(), "driver", "the fake driver is missing");
  check(fake_plugin(), "count", "sees no GPU");
  check(fake_plugin(), "open", "the fake card is busy");
  check("/dev/null", nullptr, "did not load");
}

TENON_TEST(plugin, never_comes_from_the_working_directory) {
  const auto from_inside = [] {
    const std::string folders = std::getenv("TENON_BACKEND_PATH");
    fs::current_path(folders.substr(folders.find(':') + 1));
    const ScopedVariable relative("TENON_BACKEND_PATH", ".::./");
    return automatic_choice();
  };
  const std::string choice = with_plugin(fake_plugin(), nullptr, from_inside);
  check_mentions(choice, {"because"});
  BOOST_CHECK_MESSAGE(choice.find("Test backend") == std::string::npos, choice);
}

}  // namespace
}  // namespace tenon::test
