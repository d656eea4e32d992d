// Recognises a file by its first bytes.

#include "io/formats.hpp"

#include "io/input_file.hpp"

namespace tenon::detail {
namespace {

constexpr std::string_view pytorch_advice =
    "is a PyTorch file, which only Python can read; convert it there with "
    "safetensors.torch.save_file({k: v.contiguous().clone() for k, v in torch.load(path, map_location=\"cpu\", "
    "weights_only=True).items()}, \"model.safetensors\")";

constexpr std::string_view pickle_advice =
    "is a pickle, such as a PyTorch file in the old format; if you trust it to run code, convert it in Python with "
    "safetensors.torch.save_file({k: v.contiguous().clone() for k, v in torch.load(path, map_location=\"cpu\", "
    "weights_only=False).items()}, \"model.safetensors\")";

constexpr std::string_view npz_advice =
    "is a .npz archive; unzip it to get a .npy file for each array, or convert it in Python with "
    "safetensors.numpy.save_file({k: v.copy() for k, v in numpy.load(path).items()}, \"arrays.safetensors\")";

/// Both .npz and .pt are zip archives, which the name of the first member tells apart.
std::string_view zip_advice(std::string_view start) {
  constexpr std::size_t name_length_at = 26;
  constexpr std::size_t name_at = 30;
  if (start.size() > name_at) {
    const std::string_view name = start.substr(name_at, from_little_endian(start.substr(name_length_at, 2)));
    if (name.ends_with(".npy")) return npz_advice;
    if (name.ends_with(".pkl") || name.ends_with("/version") || name.find("/data/") != name.npos) return pytorch_advice;
  }
  return "is a zip archive; unzip it, or if it is a .pt or .npz file, convert it to safetensors in Python";
}

}  // namespace

bool starts_as_safetensors(std::string_view start) noexcept {
  return start.size() > 8 && from_little_endian(start.substr(0, 8)) <= max_header_bytes &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

std::string_view other_format(std::string_view start) noexcept {
  if (start.empty()) return "is empty";
  // First, because a header length may begin with the same bytes as any short signature.
  if (starts_as_safetensors(start)) return "is a safetensors file; read it with io::load_safetensors";
  if (start.starts_with(npy_magic)) return "is a .npy file; read it with io::load_npy";
  if (start.starts_with("PK\x03\x04")) return zip_advice(start);
  if (start.size() > 8 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return pickle_advice;
  if (start.starts_with("version https://git-lfs")) return "is a Git LFS pointer; fetch the data with `git lfs pull`";
  if (start.starts_with("\x1f\x8b\x08")) return "is compressed; gunzip it first";
  if (start.starts_with("<!") || start.starts_with("<html")) return "is a web page, perhaps from a failed download";
  return {};
}

}  // namespace tenon::detail
