#pragma once

// Reading and writing safetensors files.

#include <tenon/state_dict.hpp>

namespace tenon {
namespace detail {
struct OpenSafetensors;
}

namespace io {

using Metadata = std::map<std::string, std::string>;

/// An open safetensors file, for its metadata or a few of its tensors. Copies share it, on any thread.
class TENON_API SafetensorsFile {
 public:
  /// Reads and checks the header alone. Throws `FileError` if the file is missing, cut short, inconsistent or in
  /// another format, or if its header is over 100 MB.
  explicit SafetensorsFile(const std::string& path);

  /// Sorted.
  std::vector<std::string> keys() const;
  const Metadata& metadata() const noexcept;
  /// Reads one tensor, to the CPU. U16 becomes int32, and U64 becomes int64. Throws `FileError` for a name
  /// that is not in the file, or elements that no dtype holds.
  Tensor get_tensor(const std::string& name) const;

 private:
  detail::Ref<detail::OpenSafetensors> file_;
};

/// Every tensor of the file, as `SafetensorsFile::get_tensor` gives it.
TENON_API StateDict load_safetensors(const std::string& path);

struct SafetensorsOptions {
  Metadata metadata{};
};

/// Takes tensors on any device, with any strides. Atomic: whatever goes wrong, a file already at `path` stays whole.
/// Throws `FileError` if it cannot write, and `ValueError` for an undefined tensor or text that is not UTF-8.
TENON_API void save_safetensors(const std::string& path, const StateDict& tensors,
                                const SafetensorsOptions& options = {});

}  // namespace io
}  // namespace tenon
