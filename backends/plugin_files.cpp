// Searches the plug-in folders, and says why a file cannot be loaded.

#include "backends/plugin_files.hpp"

#include "core/fail.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace tenon::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view plugin_prefix = "libtenon_";

fs::path own_folder() {
  Dl_info library{};
  std::error_code unreadable;
  if (dladdr(reinterpret_cast<void*>(&own_folder), &library) == 0) return {};
  return fs::canonical(library.dli_fname, unreadable).parent_path();
}

// Resolved at load: the loader may have been given a relative path, and the host may change directory.
const fs::path core_folder = own_folder();

std::vector<fs::path> listed_folders() {
  const char* variable = std::getenv("TENON_BACKEND_PATH");
  std::istringstream list(variable != nullptr ? variable : "");
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  return folders;
}

std::vector<fs::path> plugin_folders() {
  std::vector<fs::path> folders = listed_folders();
  folders.push_back(core_folder);
  // A relative entry would load code from whatever the working directory happens to be.
  std::erase_if(folders, [](const fs::path& folder) { return folder.is_relative(); });
  return folders;
}

/// The loader maps segments without looking at the file's size, and a half-copied one would kill the host by SIGBUS.
bool lacks_its_segments(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& record) { return file.read(reinterpret_cast<char*>(&record), sizeof record).good(); };
  ElfW(Ehdr) header{};
  ElfW(Phdr) segment{};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof segment) {
    return false;  // The loader has words for these.
  }
  std::error_code unreadable;
  const std::uintmax_t size = fs::file_size(path, unreadable);
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int i = 0; i < header.e_phnum && read(segment); ++i) {
    if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size) return true;
  }
  return false;
}

void* open_plugin_file(std::string_view name, const std::string& path) {
  const auto refuse = [&](const std::string& why) { fail<DeviceError>("the {} plug-in did not load: {}", name, why); };
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable)) refuse(text("{} is not a file, nor a link to one", path));
  if (lacks_its_segments(path)) refuse(text("{} is cut short; copy or build it again", path));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) {
    refuse(text("{}; it must be a shared library for this machine, with all that it links", dlerror()));
  }
  return library;
}

}  // namespace

bool is_plugin_name(std::string_view name) {
  const auto fits = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; };
  return !name.empty() && std::ranges::all_of(name, fits) && name != "cpu" && name != "auto";
}

std::string find_plugin(std::string_view name) {
  std::error_code unreadable;
  for (const fs::path& folder : plugin_folders()) {
    const fs::path path = folder / text("{}{}.so", plugin_prefix, name);
    if (fs::exists(fs::symlink_status(path, unreadable))) return path;
  }
  return "";
}

std::string plugin_absence(std::string_view name) {
  const bool ignores_some = std::ranges::any_of(listed_folders(), &fs::path::is_relative);
  return text("the plug-in {}{}.so is neither in {} nor in TENON_BACKEND_PATH{}", plugin_prefix, name,
              core_folder.string(), ignores_some ? ", whose relative folders are ignored" : "");
}

std::set<std::string> plugin_names() {
  std::set<std::string> names;
  for (const fs::path& folder : plugin_folders()) {
    std::error_code unreadable;
    for (fs::directory_iterator file(folder, unreadable), end; file != end; file.increment(unreadable)) {
      const std::string stem = file->path().stem();
      if (stem.starts_with(plugin_prefix) && file->path().extension() == ".so") {
        names.insert(stem.substr(plugin_prefix.size()));
      }
    }
  }
  names.erase("cudnn");  // A part of the CUDA plug-in.
  return names;
}

const backend::Plugin& load_plugin(std::string_view name, const std::string& path) {
  void* entry = dlsym(open_plugin_file(name, path), "tenon_backend_plugin");
  if (entry == nullptr) {
    fail<DeviceError>("{} is not a Tenon plug-in: it exports no extern \"C\" function tenon_backend_plugin", path);
  }
  const backend::Plugin* plugin = reinterpret_cast<const backend::Plugin* (*)()>(entry)();
  // The version comes first, and is all that another ABI's structure has in common with this one.
  if (plugin != nullptr && plugin->abi_version != backend::abi_version) {
    fail<DeviceError>("{} was built for backend ABI {}, but this Tenon has {}; rebuild it against this Tenon's headers",
                      path, plugin->abi_version, backend::abi_version);
  }
  if (plugin == nullptr || plugin->device_count == nullptr || plugin->open == nullptr) {
    fail<DeviceError>("{} is not a Tenon plug-in: its tenon_backend_plugin must give device_count and open", path);
  }
  return *plugin;
}

}  // namespace tenon::detail
