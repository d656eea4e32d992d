// `tenon-info`, which prints the build's libraries and devices.

#include <tenon/system_info.hpp>

#include <iostream>
#include <string_view>

int main(int argc, char** argv) {
  if (argc > 1) {
    const bool was_asked = argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h");
    (was_asked ? std::cout : std::cerr)
        << "usage: tenon-info\n"
           "Prints Tenon's version, libraries and devices, and why any backend cannot be used.\n"
           "Plug-ins are looked for in the folders of TENON_BACKEND_PATH, then beside the library.\n";
    return was_asked ? 0 : 1;
  }
  return (std::cout << tenon::system_info() << std::endl) ? 0 : 1;
}
