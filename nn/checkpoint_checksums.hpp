#pragma once

// The CRC-32s of a checkpoint: one for each part, so that a part can be checked alone, and one for the metadata.
// They are a stored format, which docs/checkpoints.md describes.

#include "io/safetensors.hpp"

namespace tenon::detail {

/// Gathers the checksum of one part, from its tensors in any order.
class PartChecksum {
 public:
  /// `stored` is contiguous and on the CPU.
  void add(const std::string& name, const Tensor& stored);
  /// Reads all of `stored`, a chunk at a time. Returns whether any bit of it is set.
  bool add(const std::string& name, const StoredTensor& stored);
  bool is_empty() const noexcept { return tensors_.empty(); }
  /// Eight hexadecimal digits.
  std::string digits() const;

 private:
  std::map<std::string, std::uint32_t> tensors_;
};

void add_checksums(io::Metadata& metadata, const std::map<std::string, PartChecksum>& parts);

/// A mismatch is a `FileError`. A file that has no checksums at all passes.
void verify_metadata(const OpenSafetensors& saved);
void verify_part(const OpenSafetensors& saved, const std::string& name, const PartChecksum& found);

}  // namespace tenon::detail
