#pragma once

// What a file of weights holds, whatever its format, and the reader of each format.

#include "io/stored_tensor.hpp"

#include <tenon/io/safetensors.hpp>

namespace tenon::detail {

struct StoredWeights {
  std::map<std::string, StoredTensor> tensors{};
  /// The error for each value that cannot be read. It is thrown only on request, so that the rest stays within reach.
  std::map<std::string, std::string> refusals{};
  io::Metadata metadata{};
};

/// Tells the format by the contents, and reads no elements. Errors start with `op`, here and below.
StoredWeights open_weights(const char* op, const std::string& path);
/// `open_weights` for one of the files that an index names, which cannot be an index itself.
StoredWeights open_weights_file(const std::shared_ptr<const InputFile>& file);
/// The tensors below `prefix`, without it. Throws `FileError` if there are none, or if a value there cannot be read.
std::map<std::string, StoredTensor> open_weights_below(const char* op, const std::string& path, std::string prefix);

StoredWeights safetensors_weights(const char* op, const std::string& path);
StoredTensor npy_tensor(const std::shared_ptr<const InputFile>& file);
StoredWeights npz_weights(const std::shared_ptr<const ZipArchive>& archive);
/// `folder` is the one that holds data.pkl, with its slash.
StoredWeights torch_weights(const std::shared_ptr<const ZipArchive>& archive, const std::string& folder);
/// The format of PyTorch before 1.6.
StoredWeights legacy_torch_weights(const std::shared_ptr<const InputFile>& file);
StoredWeights sharded_weights(const InputFile& index);

}  // namespace tenon::detail
