// `tenon-info`, which prints the build's libraries and devices, or describes an exported model.

#include <tenon/error.hpp>
#include <tenon/nn/exported.hpp>
#include <tenon/system_info.hpp>

#include <iostream>
#include <string_view>

namespace {

constexpr std::string_view usage =
    "usage: tenon-info [MODEL.pt2]\n"
    "Prints Tenon's version, libraries and devices, and why any backend cannot be used.\n"
    "Plug-ins are looked for in the folders of TENON_BACKEND_PATH, then beside the library.\n"
    "With a file from torch.export.save, prints its inputs, outputs, parameters and any unsupported ops instead.\n";

int describe(const char* path) {
  try {
    return (std::cout << tenon::inspect_exported(path) << std::endl) ? 0 : 1;
  } catch (const tenon::Error& error) {
    std::cerr << "tenon-info: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) return (std::cout << tenon::system_info() << std::endl) ? 0 : 1;
  const std::string_view argument = argv[1];
  if (argc == 2 && !argument.starts_with('-')) return describe(argv[1]);
  const bool was_asked = argument == "--help" || argument == "-h";
  (was_asked ? std::cout : std::cerr) << usage;
  return was_asked ? 0 : 1;
}
