#pragma once

#include "io/safetensors_header.hpp"

namespace tenon::detail {

/// What a `SafetensorsFile` points to. Errors start with `op`, here and below.
struct OpenSafetensors final : Counted {
  OpenSafetensors(const char* op, const std::string& path);

  Tensor read(const std::string& name) const;

  InputFile file;
  SafetensorsHeader header;
  std::uint64_t data_offset = 0;
};

void write_safetensors(const char* op, const std::string& path, const StateDict& tensors, const io::Metadata& metadata);

}  // namespace tenon::detail
