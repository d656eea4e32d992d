// Finds the pickle and the storages in the two containers that `torch.save` writes.

#include "io/formats.hpp"
#include "io/torch_tensors.hpp"
#include "io/zip.hpp"

namespace tenon::detail {
namespace {

/// 0x1950a86a20f9469cfc6c, which the old format pickles first.
constexpr std::string_view legacy_torch_magic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// In the old format the storages follow the pickles in the order of `keys`, each after its number of elements.
std::map<std::string, StoredBytes> legacy_storages(const std::shared_ptr<const InputFile>& file, const Pickle& contents,
                                                   const PickleValue& keys, std::uint64_t offset) {
  std::map<std::string, std::uint64_t> sizes;
  for (const PickleValue& value : contents.values) {
    if (const std::optional<TorchStorage> storage = torch_storage(*file, value)) sizes[storage->key] = storage->size;
  }
  std::map<std::string, StoredBytes> storages;
  for (const PickleValue* key : keys.items) {
    const auto size = sizes.find(key->text);
    if (size == sizes.end()) file->refuse("is damaged: no tensor has its storage \"{}\"", excerpt(key->text));
    constexpr std::uint64_t count_bytes = 8;
    const std::uint64_t count = from_little_endian(file->read(offset, count_bytes, "storage's size"));
    if (count == 0 ? size->second != 0 : size->second % count != 0 || size->second < count) {
      file->refuse("is damaged: storage \"{}\" has {} elements in {} bytes", excerpt(key->text), count, size->second);
    }
    storages[key->text] = file_range(file, offset + count_bytes, size->second);
    offset += count_bytes + size->second;
  }
  return storages;
}

}  // namespace

StoredWeights torch_weights(const std::shared_ptr<const ZipArchive>& archive, const std::string& folder) {
  const ZipEntry* order = archive->find(folder + "byteorder");
  const StoredBytes pickled = zip_range(archive, archive->at(folder + "data.pkl"));
  const std::unique_ptr<const Pickle> pickle = read_pickle(pickled);
  // Only by reaching the entry's end is its checksum verified.
  if (pickle->size != pickled.size) archive->file().refuse("has a damaged pickle: it stops before its end");
  const auto bytes_of = [&](const TorchStorage& storage) {
    return zip_range(archive, archive->at(folder + "data/" + storage.key));
  };
  return flatten_pickle({pickled.file, bytes_of, order != nullptr && archive->read(*order, 16) == "big"},
                        *pickle->root);
}

StoredWeights legacy_torch_weights(const std::shared_ptr<const InputFile>& file) {
  if (file->start().substr(0, 32).find(legacy_torch_magic) == std::string::npos) {
    file->refuse(
        "is a pickle that torch.save did not write, and is never run; if you trust it, load it in Python and "
        "save its tensors with torch.save");
  }
  std::uint64_t offset = 0;
  const auto next_pickle = [&] {
    std::unique_ptr<const Pickle> pickle = read_pickle(file_range(file, offset, file->size() - offset));
    offset += pickle->size;
    return pickle;
  };
  // The magic number, the format's version, and the writer's machine, which does not affect the bytes.
  for (int skipped = 0; skipped < 3; ++skipped) next_pickle();
  const std::unique_ptr<const Pickle> contents = next_pickle();
  const std::unique_ptr<const Pickle> keys = next_pickle();
  const std::map<std::string, StoredBytes> storages = legacy_storages(file, *contents, *keys->root, offset);
  const auto bytes_of = [&](const TorchStorage& storage) {
    const auto found = storages.find(storage.key);
    if (found == storages.end()) file->refuse("is damaged: it lacks the storage \"{}\"", excerpt(storage.key));
    return found->second;
  };
  return flatten_pickle({file, bytes_of}, *contents->root);
}

}  // namespace tenon::detail
