// Recognises a file by its first bytes.

#include "io/formats.hpp"

#include "io/input_file.hpp"

namespace tenon::detail {
namespace {

/// The name of the first member tells the kinds of ZIP archive apart.
std::string_view zip_advice(std::string_view start) {
  constexpr std::size_t name_length_at = 26;
  constexpr std::size_t name_at = 30;
  if (start.size() > name_at) {
    const std::string_view name = start.substr(name_at, from_little_endian(start.substr(name_length_at, 2)));
    if (name.ends_with(".npy")) return "is a .npz archive; read it with io::load";
    if (name.ends_with("/data.pkl")) return "is a PyTorch file; read it with io::load";
  }
  return "is a ZIP archive; read a .pt or .npz file with io::load, and a .pt2 file with load_exported";
}

}  // namespace

bool starts_as_safetensors(std::string_view start) noexcept {
  return start.size() > 8 && from_little_endian(start.substr(0, 8)) <= max_header_bytes &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

bool starts_as_pickle(std::string_view start) noexcept {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

bool starts_as_json(std::string_view start) noexcept {
  if (starts_as_safetensors(start)) return false;
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && start[first] == '{';
}

std::string_view other_format(std::string_view start) noexcept {
  if (start.empty()) return "is empty";
  // First, because a header length may begin with the same bytes as any short signature.
  if (starts_as_safetensors(start)) return "is a safetensors file; read it with io::load_safetensors";
  if (start.starts_with(npy_magic)) return "is a .npy file; read it with io::load_npy";
  if (start.starts_with("PK\x03\x04")) return zip_advice(start);
  if (starts_as_pickle(start)) return "is a pickle, such as a PyTorch file in the old format; read that with io::load";
  if (starts_as_json(start)) return "is JSON; read the index of a sharded model with io::load";
  if (start.starts_with("GGUF")) return "is a GGUF file; use the safetensors that it was converted from";
  if (start.starts_with("\x89HDF")) return "is an HDF5 file; convert it in Python, as with h5py and numpy.savez";
  if (constexpr std::size_t tar_mark = 257; start.size() > tar_mark && start.substr(tar_mark).starts_with("ustar")) {
    return "is a tar archive; unpack it, or if PyTorch 0.1 wrote it, load and save it once with a newer one";
  }
  if (start.starts_with("version https://git-lfs")) return "is a Git LFS pointer; fetch the data with `git lfs pull`";
  if (start.starts_with("\x1f\x8b\x08")) return "is compressed; gunzip it first";
  if (start.starts_with("<!") || start.starts_with("<html")) return "is a web page, perhaps from a failed download";
  return {};
}

}  // namespace tenon::detail
