// A save that fails or is killed leaves the old file whole.

#include "tests/io/file_support.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

namespace tenon::test {
namespace {

using Saver = void (*)(const std::string& path, const Tensor& x);

constexpr std::array<Saver, 3> savers{
    io::save_npy, [](const std::string& path, const Tensor& x) { io::save_safetensors(path, {{"x", x}}); },
    [](const std::string& path, const Tensor& x) { save_checkpoint(path, {.extra = {{"x", x}}, .random = false}); }};

/// Runs `action` in a child that cannot write past `bytes` of a file, and returns its wait status. At the limit the
/// child is killed, or else the write fails, as it does on a full disk.
int status_with_room_for(rlim_t bytes, bool is_killed, const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGXFSZ, is_killed ? +[](int /*signal*/) { std::raise(SIGKILL); } : SIG_IGN);
    const rlimit limit{bytes, bytes};
    setrlimit(RLIMIT_FSIZE, &limit);
    try {
      action();
    } catch (const FileError&) {
      _exit(2);
    } catch (...) {
      _exit(3);
    }
    _exit(0);
  }
  int status = 0;
  BOOST_REQUIRE_EQUAL(waitpid(child, &status, 0), child);
  return status;
}

bool has_nameless_files(const std::string& folder) {
  const int file = open(folder.c_str(), O_TMPFILE | O_WRONLY, 0600);
  return file >= 0 && close(file) == 0;
}

TENON_TEST(atomic_saving, a_full_disk_or_a_kill_leaves_the_previous_file) {
  const DeviceSession session("cpu");
  const ScratchFile scratch;
  const Tensor large = ones({5000});
  for (const bool is_killed : {false, true}) {
    for (const Saver save : savers) {
      save(scratch.path, large);
      const rlim_t whole = std::filesystem::file_size(scratch.path);
      save(scratch.path, zeros({2}));
      const std::string previous = file_bytes(scratch.path);
      for (const rlim_t room : {rlim_t{0}, rlim_t{20}, whole / 2, whole - 1}) {
        const int status = status_with_room_for(room, is_killed, [&] { save(scratch.path, large); });
        BOOST_CHECK(is_killed ? WIFSIGNALED(status) : WIFEXITED(status) && WEXITSTATUS(status) == 2);
        BOOST_CHECK(file_bytes(scratch.path) == previous);
        if (!is_killed || has_nameless_files(scratch.folder.path)) BOOST_CHECK_EQUAL(scratch.files_in_folder(), 1);
      }
      BOOST_CHECK_EQUAL(status_with_room_for(whole, is_killed, [&] { save(scratch.path, large); }), 0);
      BOOST_CHECK_EQUAL(std::filesystem::file_size(scratch.path), whole);
    }
  }
}

TENON_BACKEND_TEST(atomic_saving, an_open_file_keeps_its_contents) {
  const ScratchFile scratch;
  io::save_safetensors(scratch.path, {{"x", ones({2})}});
  const io::SafetensorsFile before(scratch.path);
  io::save_safetensors(scratch.path, {{"x", zeros({2})}});
  check_values(before.get_tensor("x"), {1, 1});
  check_values(io::load_safetensors(scratch.path).at("x"), {0, 0});
}

TENON_BACKEND_TEST(atomic_saving, links_and_permissions_stay) {
  namespace fs = std::filesystem;
  const ScratchFile scratch;
  const fs::path link = scratch.folder.path / "latest";
  fs::create_symlink(fs::path(scratch.path).filename(), link);
  io::save_npy(link, tensor(1));
  const fs::perms chosen = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(scratch.path, chosen);
  io::save_npy(link, tensor(2));
  BOOST_CHECK(fs::is_symlink(link) && fs::status(scratch.path).permissions() == chosen);
  check_values(io::load_npy(scratch.path), {2});
}

TENON_BACKEND_TEST(atomic_saving, nowhere_to_write) {
  const ScratchFile scratch;
  const std::filesystem::path loop = scratch.folder.path / "loop";
  std::filesystem::create_symlink(loop, loop);
  for (const Saver save : savers) {
    TENON_CHECK_THROWS(FileError, save(scratch.path + "/x", ones({1})), scratch.path, "No such file");
    TENON_CHECK_THROWS(FileError, save(scratch.folder.path, ones({1})), "directory");
    TENON_CHECK_THROWS(FileError, save(loop, ones({1})), "symbolic links");
    TENON_CHECK_THROWS(FileError, save("", ones({1})), "No such file");
  }
  BOOST_CHECK_EQUAL(scratch.files_in_folder(), 1);
}

}  // namespace
}  // namespace tenon::test
