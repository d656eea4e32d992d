// Computes and verifies the CRC-32s of a checkpoint.

#include "nn/checkpoint_checksums.hpp"

#include "io/elements.hpp"

#include <zlib.h>

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr const char* checksum_key = "tenon.checksum";

std::string part_key(const std::string& part) { return text("{}.{}", checksum_key, part); }

std::uint32_t crc_of(std::string_view bytes, std::uint32_t before = 0) {
  if (bytes.empty()) return before;  // zlib takes a null pointer as a request for the initial value.
  return static_cast<std::uint32_t>(crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string crc_digits(std::string_view bytes) { return text("{:08x}", crc_of(bytes)); }

/// Leaves out the version, and `tenon.` keys that this release does not know.
std::string metadata_digits(const io::Metadata& metadata) {
  std::string lines;
  for (const auto& [key, value] : metadata) {
    const bool is_covered = !key.starts_with("tenon.") || key.starts_with("tenon.checksum.") ||
                            key.starts_with("tenon.optimizer.") || key.starts_with("tenon.extra.");
    if (is_covered) lines += text("{}\n{}\n", key, value);
  }
  return crc_digits(lines);
}

void verify(const OpenSafetensors& saved, const std::string& key, const std::string& digits, const std::string& what) {
  const io::Metadata& metadata = saved.header.metadata;
  if (std::ranges::none_of(metadata, [](const auto& item) { return item.first.starts_with(checksum_key); })) return;
  if (const auto stored = metadata.find(key); stored != metadata.end() && stored->second == digits) return;
  saved.file.refuse(
      "is damaged: {} does not match its checksum, so nothing was loaded; if you edited the file on purpose, remove "
      "the metadata keys that start with {}",
      what, checksum_key);
}

std::uint32_t heading_crc(const std::string& name, DType dtype, const Shape& shape) {
  std::string heading = text("{}\n{}\n", name, stored_type(dtype).safetensors_name);
  for (const std::int64_t size : shape) heading += text("{}\n", size);
  return crc_of(heading);
}

}  // namespace

void PartChecksum::add(const std::string& name, const Tensor& stored) {
  tensors_[name] = crc_of(stored_bytes(stored), heading_crc(name, stored.dtype(), stored.shape()));
}

bool PartChecksum::add(const std::string& name, const StoredTensor& stored) {
  std::uint32_t& crc = tensors_[name] = heading_crc(name, stored.dtype(), stored.shape);
  bool has_bits = false;
  ElementReader reader(*stored.elements);
  for (std::int64_t left = stored.elements->count(); left > 0; left -= reader.chunk()) {
    const Tensor chunk = reader.next(std::min(left, reader.chunk()));
    crc = crc_of(stored_bytes(chunk), crc);
    has_bits = has_bits || stored_bytes(chunk).find_first_not_of('\0') != std::string_view::npos;
  }
  return has_bits;
}

std::string PartChecksum::digits() const {
  std::string all;
  for (const auto& [name, crc] : tensors_) all += text("{:08x}", crc);
  return crc_digits(all);
}

void add_checksums(io::Metadata& metadata, const std::map<std::string, PartChecksum>& parts) {
  for (const auto& [name, checksum] : parts) metadata[part_key(name)] = checksum.digits();
  metadata[checksum_key] = metadata_digits(metadata);
}

void verify_metadata(const OpenSafetensors& saved) {
  verify(saved, checksum_key, metadata_digits(saved.header.metadata), "its metadata");
}

void verify_part(const OpenSafetensors& saved, const std::string& name, const PartChecksum& found) {
  if (found.is_empty() && !saved.header.metadata.contains(part_key(name))) return;
  verify(saved, part_key(name), found.digits(), text("the part \"{}\"", name));
}

}  // namespace tenon::detail
