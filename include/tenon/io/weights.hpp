#pragma once

// Reading weights in any format that people save them in. See docs/checkpoints.md.

#include <tenon/io/safetensors.hpp>

#include <memory>

namespace tenon {
namespace detail {
struct OpenWeights;
}
namespace nn {
class Module;
}

namespace io {

struct LoadOptions {
  /// Takes only the names below this one, and strips it: "model" makes `fc.weight` of `model.fc.weight`.
  std::string prefix{};
};

/// Reads what `torch.save`, `numpy.savez`, `numpy.save` or safetensors wrote, to the CPU. `path` may also be the index
/// of a sharded model, or a Hugging Face model's folder. Nested names are joined by dots, numbers become tensors, and
/// tensors that shared memory still do. Nothing in a file is ever run.
/// Throws `FileError` for a damaged file, for a prefix that it lacks, and for an object that only Python can build.
TENON_API StateDict load(const std::string& path, const LoadOptions& options = {});

/// An open file of any format that `load` takes, for its text or a few of its tensors. Copies share it, on any thread.
class TENON_API WeightsFile {
 public:
  /// Reads names and shapes alone. Throws `FileError` if the file is missing, damaged or in another format.
  explicit WeightsFile(const std::string& path);

  /// Sorted. They include the objects that `get_tensor` refuses.
  std::vector<std::string> keys() const;
  /// The strings of a PyTorch file, or the metadata of safetensors.
  const Metadata& metadata() const noexcept;
  /// A contiguous copy on the CPU. Throws `FileError` as `load` does, and for a name that is not in the file.
  Tensor get_tensor(const std::string& name) const;

 private:
  std::shared_ptr<detail::OpenWeights> file_;
};

}  // namespace io

struct LoadWeightsOptions {
  std::string prefix{};  ///< As in `io::LoadOptions`.
  bool strict = true;    ///< As in `LoadStateOptions`.
};

/// `model.load_state_dict(io::load(path))`, but a megabyte at a time, so that no second copy of the weights is made.
/// Throws as those two do. Names, shapes and checksums are checked before the model changes.
TENON_API IncompatibleKeys load_weights(const nn::Module& model, const std::string& path,
                                        const LoadWeightsOptions& options = {});

}  // namespace tenon
