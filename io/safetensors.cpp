// Reads and writes the tensors of a safetensors file.

#include "io/safetensors.hpp"

#include "io/formats.hpp"
#include "io/stored_weights.hpp"
#include "runtime/recorder.hpp"

#include <algorithm>

namespace tenon {
namespace detail {
namespace {

constexpr std::size_t header_length_bytes = 8;

using HeaderItem = decltype(SafetensorsHeader::entries)::value_type;

void check_entry_size(const InputFile& file, const HeaderItem& item) {
  const auto& [name, entry] = item;
  const std::string owner = text("tensor \"{}\"", excerpt(name));
  const std::uint64_t count = stored_count(file, owner, entry.shape);
  // A type that cannot be read is refused only when it is asked for, so that the other tensors stay within reach.
  const StoredType* type = safetensors_type(entry.dtype);
  if (type != nullptr && count * type->bytes != entry.end - entry.begin) {
    file.refuse("is inconsistent: {} has {} bytes, but {} {} needs {}", owner, entry.end - entry.begin, entry.dtype,
                entry.shape, count * type->bytes);
  }
}

/// The tensors must tile the rest of the file. Without overlaps, loading cannot take much more memory than its size.
void check_tiling(const InputFile& file, const SafetensorsHeader& header, std::uint64_t data_offset) {
  std::vector<const HeaderItem*> items;
  for (const HeaderItem& item : header.entries) items.push_back(&item);
  std::ranges::sort(items, {}, [](const HeaderItem* item) { return std::pair(item->second.begin, item->second.end); });
  std::uint64_t covered = 0;
  for (const HeaderItem* item : items) {
    check_entry_size(file, *item);
    if (item->second.begin != covered) {
      file.refuse("is inconsistent: tensor \"{}\" starts at byte {} of the data, but those before it end at {}",
                  excerpt(item->first), item->second.begin, covered);
    }
    covered = item->second.end;
  }
  file.require(data_offset, covered, "tensors");
  const std::uint64_t extra = file.size() - data_offset - covered;
  if (extra > 0) file.refuse("has {} bytes more than its tensors need", extra);
}

/// `file` is that of `saved`.
StoredTensor safetensors_tensor(const OpenSafetensors& saved, std::shared_ptr<const InputFile> file,
                                const HeaderItem& item) {
  const auto& [name, entry] = item;
  const StoredType* type = safetensors_type(entry.dtype);
  if (type == nullptr) {
    file->refuse("stores \"{}\" as {}, which no dtype holds; convert it in Python, as with tensor.float()",
                 excerpt(name), excerpt(entry.dtype));
  }
  return stored_array(file_range(std::move(file), saved.data_offset + entry.begin, entry.end - entry.begin),
                      {.type = type, .shape = entry.shape});
}

/// With its length before it.
std::string header_bytes(const char* op, const SafetensorsHeader& header) {
  std::string json = to_json(op, header);
  json.resize(round_up(json.size(), sizeof(double)), ' ');
  if (json.size() > max_header_bytes) {
    fail<ValueError>("{}: the names and metadata take {} bytes, past the limit of 100 MB", op, json.size());
  }
  return to_little_endian(json.size(), header_length_bytes) + json;
}

}  // namespace

OpenSafetensors::OpenSafetensors(const char* op, const std::string& path) : file(op, path) {
  if (const std::string start = file.start(); !starts_as_safetensors(start)) {
    if (const std::string_view other = other_format(start); !other.empty()) file.refuse("{}", other);
  }
  const std::uint64_t bytes = from_little_endian(file.read(0, header_length_bytes, "header length"));
  if (bytes > max_header_bytes) {
    file.refuse("is not a safetensors file, or its header of {} bytes is past the limit of 100 MB", bytes);
  }
  header = parse_safetensors_header(file, file.read(header_length_bytes, bytes, "header"));
  data_offset = header_length_bytes + bytes;
  check_tiling(file, header, data_offset);
}

StoredTensor OpenSafetensors::find(const std::string& name) const {
  const auto found = header.entries.find(name);
  if (found == header.entries.end()) file.refuse("has no tensor \"{}\"", excerpt(name));
  const std::shared_ptr<const InputFile> unowned(std::shared_ptr<void>(), &file);
  return safetensors_tensor(*this, unowned, *found);
}

Tensor OpenSafetensors::read(const std::string& name) const {
  const HostRead reading("reading a safetensors file");
  return read_stored(find(name));
}

StoredWeights safetensors_weights(const char* op, const std::string& path) {
  const auto saved = std::make_shared<const OpenSafetensors>(op, path);
  StoredWeights weights{.metadata = saved->header.metadata};
  for (const HeaderItem& item : saved->header.entries) {
    try {
      weights.tensors.emplace(item.first, safetensors_tensor(*saved, {saved, &saved->file}, item));
    } catch (const FileError& error) {
      weights.refusals.emplace(item.first, error.what());
    }
  }
  return weights;
}

void write_safetensors(const char* op, const std::string& path, const StateDict& tensors, const io::Metadata& metadata,
                       const LateMetadata* late) {
  const HostRead reading(op);
  std::vector<const StateDict::value_type*> order;
  for (const StateDict::value_type& item : tensors) {
    if (item.first == safetensors_metadata_key) fail<ValueError>("{}: the name {} is reserved", op, item.first);
    if (!item.second.defined()) fail<ValueError>("{}: \"{}\" is undefined", op, item.first);
    order.push_back(&item);
  }
  // With the widest first and the header padded, every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(order, std::greater(), [](const auto* item) { return element_size(item->second.dtype()); });

  SafetensorsHeader header{.metadata = metadata};
  std::uint64_t offset = 0;
  for (const auto* item : order) {
    const auto& [name, x] = *item;
    const StoredType& type = stored_type(x.dtype());
    const std::uint64_t end = offset + x.numel() * type.bytes;
    header.entries[name] = {std::string(type.safetensors_name), x.shape(), offset, end};
    offset = end;
  }
  if (late != nullptr) late->add_to(header.metadata);
  const std::string start = header_bytes(op, header);

  OutputFile file(op, path);
  file.write(start);
  for (const auto* item : order) {
    const Tensor stored = as_stored(item->second);
    file.write(stored_bytes(stored));
    if (late != nullptr) late->see(item->first, stored);
  }
  if (late != nullptr) {
    late->add_to(header.metadata);
    file.rewrite_start(header_bytes(op, header));
  }
  file.commit();
}

}  // namespace detail

namespace io {

SafetensorsFile::SafetensorsFile(const std::string& path)
    : file_(detail::Ref<detail::OpenSafetensors>::make("SafetensorsFile", path)) {}

std::vector<std::string> SafetensorsFile::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : file_->header.entries) names.push_back(name);
  return names;
}

const Metadata& SafetensorsFile::metadata() const noexcept { return file_->header.metadata; }
Tensor SafetensorsFile::get_tensor(const std::string& name) const { return file_->read(name); }

StateDict load_safetensors(const std::string& path) {
  const detail::OpenSafetensors file("load_safetensors", path);
  StateDict tensors;
  for (const auto& [name, entry] : file.header.entries) tensors.emplace(name, file.read(name));
  return tensors;
}

void save_safetensors(const std::string& path, const StateDict& tensors, const SafetensorsOptions& options) {
  detail::write_safetensors("save_safetensors", path, tensors, options.metadata);
}

}  // namespace io
}  // namespace tenon
