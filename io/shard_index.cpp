// Reads the JSON index that says which file holds each weight of a sharded model.

#include "io/formats.hpp"
#include "io/stored_weights.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

namespace tenon::detail {
namespace {

nlohmann::json parse_shard_index(const InputFile& index) {
  using Event = nlohmann::json::parse_event_t;
  constexpr int max_containers = 256;
  constexpr int max_values = 1'000'000;
  if (index.size() > max_header_bytes)
    index.refuse("has {} bytes, past the limit of 100 MB for an index", index.size());
  int containers = 0;
  int values = 0;
  const auto count = [&](int /*depth*/, Event event, const nlohmann::json& /*parsed*/) {
    if ((event == Event::object_start || event == Event::array_start) && ++containers > max_containers) {
      index.refuse("is no index of shards: it has more objects and arrays than the limit of {}", max_containers);
    }
    if (event == Event::value && ++values > max_values) index.refuse("has more names than the limit of {}", max_values);
    return true;
  };
  try {
    return nlohmann::json::parse(index.read(0, index.size(), "text"), count);
  } catch (const nlohmann::json::exception& error) {
    index.refuse("is damaged JSON: {}", excerpt(error.what()));
  }
}

/// The names in each file.
std::map<std::filesystem::path, std::vector<std::string>> names_by_shard(const InputFile& index) {
  const nlohmann::json root = parse_shard_index(index);
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object()) {
    index.refuse("is JSON, but no index of shards: it has no \"weight_map\"; name the weights, or their folder");
  }
  std::map<std::filesystem::path, std::vector<std::string>> names;
  for (const auto& [name, file] : map->items()) {
    if (!file.is_string()) index.refuse("is damaged: it gives \"{}\" no file name", excerpt(name));
    const auto& written = file.get_ref<const std::string&>();
    const std::filesystem::path shard = std::filesystem::path(written).lexically_normal();
    if (shard.empty() || shard.is_absolute() || *shard.begin() == ".." || written.find('\0') != std::string::npos) {
      index.refuse("puts \"{}\" in \"{}\", which is not a file in its own folder", excerpt(name), excerpt(written));
    }
    names[shard].push_back(name);
  }
  return names;
}

}  // namespace

StoredWeights sharded_weights(const InputFile& index) {
  const std::filesystem::path folder = std::filesystem::path(index.path()).parent_path();
  StoredWeights all;
  for (const auto& [shard, names] : names_by_shard(index)) {
    StoredWeights part;
    try {
      part = open_weights_file(std::make_shared<InputFile>(index.op(), folder / shard));
    } catch (const FileError& error) {
      fail<FileError>("{} (a shard of {})", error.what(), index.path());
    }
    for (const std::string& name : names) {
      if (!part.tensors.contains(name) && !part.refusals.contains(name) && !part.metadata.contains(name)) {
        index.refuse("puts \"{}\" in {}, which lacks it", excerpt(name), excerpt(shard.string()));
      }
      // Where two shards have a name, the index decides.
      all.tensors.erase(name);
      all.refusals.erase(name);
    }
    all.tensors.merge(part.tensors);
    all.refusals.merge(part.refusals);
    all.metadata.merge(part.metadata);
  }
  return all;
}

}  // namespace tenon::detail
