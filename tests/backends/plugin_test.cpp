// A process looks for its plug-in only once, so these cases are a program of their own, and each runs in a child.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <dlfcn.h>
#include <sys/wait.h>

#include <fstream>

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

/// It has another name on disk, so that no copy of the build can take it for the real one.
fs::path fake_plugin() { return fs::read_symlink("/proc/self/exe").replace_filename("libfake_plugin.so"); }

/// What `describe` returns or throws in a new process that finds `library` as the plug-in `name`.
std::string with_plugin(const fs::path& library, const char* fault, const std::function<std::string()>& describe,
                        const std::string& name = "cuda") {
  const TemporaryFolder folder;
  fs::create_symlink(library, folder.path / ("libtenon_" + name + ".so"));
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
  check(fake_plugin(), "null", "must give device_count and open");
  check(fake_plugin(), "incomplete", "must give device_count and open");
  check(fake_plugin(), "foreign", "the vendor's library failed");
  check(fake_plugin(), "null device", "gave null");
  check(fake_plugin(), "npu", "calls it 'npu:0'");
  check(fake_plugin(), "driver", "the fake driver is missing");
  check(fake_plugin(), "count", "sees no GPU");
  check(fake_plugin(), "open", "the fake card is busy");
  check("/dev/null", nullptr, "did not load");
}

TENON_TEST(plugin, any_name_gives_devices) {
  const auto choices = [] {
    const ScopedVariable named("TENON_DEVICE", "npu:1");
    const DeviceSession session;
    return printed(ones({1}).device()) + " " + Device("npu").id() +
           (Device("npu:1") == session.device() ? " shared" : "");
  };
  const auto with_npu = [](const std::function<std::string()>& describe) {
    return with_plugin(fake_plugin(), "npu", describe, "npu");
  };
  BOOST_CHECK_EQUAL(with_npu(choices), "npu:1 npu:0 shared");
  check_mentions(with_npu([] { return Device("npu:2").id(); }), {"threw npu:2", "0 to 1"});
  check_mentions(with_npu([] { return Device("tpu").id(); }), {"threw unknown device 'tpu'", "libtenon_tpu.so"});
  check_mentions(with_npu([] { return Device("x/../libtenon_npu").id(); }), {"threw unknown device"});
  BOOST_CHECK(!with_npu(automatic_choice).starts_with("npu"));
}

std::string system_text() { return printed(system_info()); }

TENON_TEST(plugin, a_file_that_is_not_one_is_refused) {
  const auto check = [](const fs::path& library, const std::string& reason) {
    const auto open = [] { return Device("npu").id(); };
    check_mentions(with_plugin(library, nullptr, open, "npu"), {"threw npu:0", "libtenon_npu.so", reason});
  };
  Dl_info blas{};
  dladdr(dlsym(RTLD_DEFAULT, "cblas_sgemm"), &blas);
  check(blas.dli_fname, "is not a Tenon plug-in");
  check("/no/such/file", "is not a file");
  check("/", "is not a file");

  const fs::path copy = fs::temp_directory_path() / ("tenon-plugin-" + std::to_string(getpid()));
  fs::copy_file(fake_plugin(), copy, fs::copy_options::overwrite_existing);
  fs::resize_file(copy, 5000);
  check(copy, "is cut short");
  for (const std::string& text : {std::string(), std::string(5000, 'x')}) {
    std::ofstream(copy) << text;
    check(copy, "must be a shared library");
  }
  fs::remove(copy);
}

TENON_TEST(plugin, system_info_lists_devices_and_failures) {
  check_mentions(with_plugin(fake_plugin(), "npu", system_text, "npu"),
                 {"Tenon 0.", "BLAS kernel", "zlib: 1.", "device cpu", "backend cuda", "backend npu", "device npu:1"});
  check_mentions(with_plugin(fake_plugin(), "abi", system_text, "npu"), {"unavailable", "ABI 999"});
  check_mentions(with_plugin(fake_plugin(), "open", system_text), {"unavailable: the fake card is busy"});
  check_mentions(with_plugin(fake_plugin(), nullptr, system_text, "My-Card"), {"backend My-Card", "rename"});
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
