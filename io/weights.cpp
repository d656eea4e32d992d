// Picks the reader for a file of weights, and loads the part that is asked for.

#include "io/formats.hpp"
#include "io/stored_weights.hpp"
#include "io/zip.hpp"
#include "runtime/recorder.hpp"

#include <tenon/io/weights.hpp>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

namespace tenon {
namespace detail {

struct OpenWeights {
  std::string path;
  StoredWeights weights;
  std::mutex mutex;  ///< An archive serves one thread at a time.
};

namespace {

StoredWeights zipped_weights(const std::shared_ptr<const ZipArchive>& archive) {
  const InputFile& file = archive->file();
  bool has_arrays = archive->entries().empty();
  std::optional<std::string> torch_folder;
  for (const auto& [name, entry] : archive->entries()) {
    const std::string folder = name.substr(0, name.find('/') + 1);
    const std::string_view rest = std::string_view(name).substr(folder.size());
    if (rest == "constants.pkl") {
      file.refuse(
          "is a TorchScript file, which holds code; in Python, save torch.jit.load(path).state_dict() for its "
          "weights, or use torch.export.save on the original model and load_exported");
    }
    if (rest == "archive_format" || rest == "serialized_exported_program.json") {
      file.refuse("is an exported model; read it with load_exported");
    }
    if (rest == "data.pkl") torch_folder = folder;
    has_arrays = has_arrays || name.ends_with(".npy");
  }
  if (torch_folder) return torch_weights(archive, *torch_folder);
  if (!has_arrays) file.refuse("is a ZIP archive that neither torch.save nor numpy.savez wrote; unzip it");
  return npz_weights(archive);
}

/// Under the names that Hugging Face's libraries give them, the safest first.
std::string weights_in_folder(const char* op, const std::filesystem::path& folder) {
  for (const char* name : {"model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
                           "diffusion_pytorch_model.bin"}) {
    for (const char* suffix : {"", ".index.json"}) {
      const std::filesystem::path path = folder / (std::string(name) + suffix);
      if (std::error_code ignored; std::filesystem::exists(path, ignored)) return path;
    }
  }
  fail<FileError>("{}: {} is a folder without model.safetensors, pytorch_model.bin or their index; name a file in it",
                  op, folder.string());
}

/// The first parts of the names, as choices for a prefix.
std::string top_level_names(const StoredWeights& weights) {
  std::set<std::string> parts;
  for (const auto& [name, tensor] : weights.tensors) parts.insert(name.substr(0, name.find('.')));
  std::string list;
  for (const std::string& part : parts) list += text("{}\"{}\"", list.empty() ? "" : ", ", part);
  return excerpt(list);
}

}  // namespace

StoredWeights open_weights_file(const std::shared_ptr<const InputFile>& file) {
  const std::string start = file->start();
  if (starts_as_safetensors(start)) return safetensors_weights(file->op(), file->path());
  if (starts_as_zip(start)) return zipped_weights(std::make_shared<ZipArchive>(file->op(), file->path()));
  if (starts_as_pickle(start)) return legacy_torch_weights(file);
  if (start.starts_with(npy_magic)) return {.tensors = {{"", npy_tensor(file)}}};
  if (starts_as_json(start)) file->refuse("is JSON, not weights");
  const std::string_view other = other_format(start);
  file->refuse("{}", !other.empty()
                         ? other
                         : "is in none of the formats of weights: PyTorch's .pt, safetensors, .npz, .npy, or "
                           "an index of shards in UTF-8");
}

StoredWeights open_weights(const char* op, const std::string& path) {
  std::error_code ignored;
  const auto file = std::make_shared<InputFile>(
      op, std::filesystem::is_directory(path, ignored) ? weights_in_folder(op, path) : path);
  StoredWeights weights = starts_as_json(file->start()) ? sharded_weights(*file) : open_weights_file(file);
  if (weights.refusals.contains("")) throw FileError(weights.refusals.at(""));
  return weights;
}

std::map<std::string, StoredTensor> open_weights_below(const char* op, const std::string& path, std::string prefix) {
  const StoredWeights weights = open_weights(op, path);
  if (!prefix.empty() && !prefix.ends_with('.')) prefix += '.';
  for (const auto& [name, error] : weights.refusals) {
    if (prefix.starts_with(name + '.')) throw FileError(error);
    if (!name.starts_with(prefix)) continue;
    if (weights.tensors.empty()) throw FileError(error);
    fail<FileError>("{}. The option prefix loads one part alone: {}", error, top_level_names(weights));
  }
  std::map<std::string, StoredTensor> below;
  for (const auto& [name, tensor] : weights.tensors) {
    if ((name + '.').starts_with(prefix)) below.emplace(name.substr(std::min(prefix.size(), name.size())), tensor);
  }
  if (below.empty() && !prefix.empty()) {
    fail<FileError>("{}: {} has nothing below \"{}\"; its names start with {}", op, path, prefix,
                    top_level_names(weights));
  }
  return below;
}

}  // namespace detail

namespace io {

StateDict load(const std::string& path, const LoadOptions& options) {
  using namespace detail;
  const HostRead reading("load");
  const Unrecorded at_once;
  const std::map<std::string, StoredTensor> stored = open_weights_below("load", path, options.prefix);
  std::map<const StoredElements*, Tensor> read;
  std::vector<std::size_t> sizes;
  for (const auto& [name, x] : stored) {
    if (read.try_emplace(x.elements.get()).second) sizes.push_back(x.elements->count() * element_size(x.dtype()));
  }
  expect_host_tensors(sizes);
  StateDict tensors;
  for (const auto& [name, x] : stored) {
    Tensor& elements = read[x.elements.get()];
    if (!elements.defined()) elements = ElementReader(*x.elements).next(x.elements->count());
    tensors.emplace(name, view_in(elements, x));
  }
  return tensors;
}

WeightsFile::WeightsFile(const std::string& path) : file_(std::make_shared<detail::OpenWeights>()) {
  file_->path = path;
  file_->weights = detail::open_weights("WeightsFile", path);
}

std::vector<std::string> WeightsFile::keys() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : file_->weights.tensors) names.push_back(name);
  for (const auto& [name, error] : file_->weights.refusals) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

const Metadata& WeightsFile::metadata() const noexcept { return file_->weights.metadata; }

Tensor WeightsFile::get_tensor(const std::string& name) const {
  const detail::HostRead reading("reading a file of weights");
  const detail::StoredWeights& weights = file_->weights;
  if (weights.refusals.contains(name)) throw FileError(weights.refusals.at(name));
  const auto found = weights.tensors.find(name);
  if (found == weights.tensors.end()) {
    detail::fail<FileError>("WeightsFile: {} has no tensor \"{}\"", file_->path, detail::excerpt(name));
  }
  const std::scoped_lock lock(file_->mutex);
  return detail::read_stored(found->second);
}

}  // namespace io
}  // namespace tenon
