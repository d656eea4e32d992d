#pragma once

// The parts of safetensors that checkpoints build on.

#include "io/safetensors_header.hpp"
#include "io/stored_tensor.hpp"

namespace tenon::detail {

/// What a `SafetensorsFile` points to. Errors start with `op`, here and below.
struct OpenSafetensors final : Counted {
  OpenSafetensors(const char* op, const std::string& path);

  /// The result must not outlive this.
  StoredTensor find(const std::string& name) const;
  Tensor read(const std::string& name) const;

  InputFile file;
  SafetensorsHeader header;
  std::uint64_t data_offset = 0;
};

/// Metadata that depends on the tensors' bytes, and whose length does not.
struct LateMetadata {
  std::function<void(const std::string& name, const Tensor& stored)> see;
  /// Called before the first tensor is seen, and after the last.
  std::function<void(io::Metadata& metadata)> add_to;
};

void write_safetensors(const char* op, const std::string& path, const StateDict& tensors, const io::Metadata& metadata,
                       const LateMetadata* late = nullptr);

}  // namespace tenon::detail
