// Recognises a .pt2 archive, and reads its documents and tensors.

#include "interop/exported/archive.hpp"

#include "autograd/tensor_impl.hpp"
#include "core/layout.hpp"
#include "io/stored_tensor.hpp"
#include "runtime/modes.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>

namespace tenon::detail::exported {
namespace {

constexpr std::int64_t known_schema = 8;
constexpr std::uint64_t max_document_bytes = std::uint64_t{256} << 20;
constexpr std::size_t max_document_values = 16'000'000;
constexpr std::size_t max_document_depth = 256;
constexpr std::int64_t strided_layout = 7;

constexpr std::string_view how_to_export = "torch.export.save(torch.export.export(model, inputs), \"model.pt2\")";

struct DTypeCode {
  std::int64_t code;
  std::string_view name;  ///< PyTorch's, which is also Tenon's if it has the dtype.
};

constexpr DTypeCode dtype_codes[] = {
    {1, "uint8"},     {2, "int8"},    {3, "int16"},          {4, "int32"},        {5, "int64"},       {6, "float16"},
    {7, "float32"},   {8, "float64"}, {9, "complex32"},      {10, "complex64"},   {11, "complex128"}, {12, "bool"},
    {13, "bfloat16"}, {28, "uint16"}, {29, "float8_e4m3fn"}, {30, "float8_e5m2"}, {34, "uint32"},     {35, "uint64"}};

/// A protocol buffer whose first field is a small version, followed by a string or the graph.
bool starts_as_onnx(std::string_view start) {
  return start.size() > 3 && start[0] == 0x08 && start[1] > 0 && start[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42").find(start[2]) != std::string_view::npos;
}

const std::string& unless_onnx(const char* op, const std::string& path) {
  const InputFile file(op, path);
  if (starts_as_onnx(file.start())) {
    file.refuse("is an ONNX model, which Tenon does not read; export the PyTorch model with {}", how_to_export);
  }
  return path;
}

/// Builds a document without the stack traces, which are most of its bytes, and within the limits. A graph's nodes and
/// tensors stay text, which takes a tenth of the memory; see `Unpacked`.
class DocumentBuilder : public nlohmann::json_sax<Json> {
 public:
  DocumentBuilder(Json& root, const InputFile& file) : next_(&root), file_(file) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return std::exchange(skips_text_, false) ? add(nullptr) : add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    skips_text_ = name == "stack_trace" || name == "from_node" || name == "source_fn_stack";
    const bool has_many = open_.back().role == Role::Graph && (name == "nodes" || name == "tensor_values");
    next_role_ = has_many ? Role::Packed : name == "graph" ? Role::Graph : Role::Other;
    next_ = &(*open_.back().value)[name];
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    file_.refuse("has damaged JSON: {}", excerpt(error.what()));
  }

 private:
  enum class Role : std::uint8_t { Other, Graph, Packed };
  struct Container {
    Json* value;
    Role role;
    bool holds_packed = false;  ///< As a node with a graph inside does, which is then not packed itself.
  };

  bool add(Json value) {
    if (++count_ > max_document_values) file_.refuse("has JSON of more than {} values", max_document_values);
    if (!open_.empty() && open_.back().value->is_array()) next_ = &open_.back().value->emplace_back();
    *next_ = std::move(value);
    next_role_ = Role::Other;
    return true;
  }

  bool open(Json container) {
    if (open_.size() == max_document_depth) file_.refuse("has JSON nested more than {} deep", max_document_depth);
    const Role role = next_role_;
    add(std::move(container));
    open_.push_back({next_, role});
    return true;
  }

  bool close() {
    const auto [closed, role, holds_packed] = open_.back();
    open_.pop_back();
    if (open_.empty()) return true;
    if (holds_packed || role == Role::Packed) {
      open_.back().holds_packed = true;
    } else if (open_.back().role == Role::Packed) {
      const std::string words = closed->dump();
      *closed = Json::binary({words.begin(), words.end()});
    }
    return true;
  }

  Json* next_;
  const InputFile& file_;
  std::vector<Container> open_;
  Role next_role_ = Role::Other;
  std::size_t count_ = 0;
  bool skips_text_ = false;
};

Shape constant_sizes(const Json& list) {
  Shape sizes;
  for (const Json& size : items_of(list)) sizes.push_back(integer_of(size.at("as_int")));
  return sizes;
}

Json::object_t::const_reference only_member(const Json& object) {
  const auto& members = object.get_ref<const Json::object_t&>();
  if (members.size() != 1) fail<ValueError>("a union has {} cases", members.size());
  return *members.begin();
}

}  // namespace

std::string name_of_dtype_code(std::int64_t code) {
  const DTypeCode* const found = std::ranges::find(dtype_codes, code, &DTypeCode::code);
  return found == std::end(dtype_codes) ? text("dtype {}", code) : std::string(found->name);
}

std::optional<DType> dtype_of_code(std::int64_t code) {
  const std::string name = name_of_dtype_code(code);
  for (const DTypeTraits& traits : dtype_table) {
    if (name == traits.name) return traits.dtype;
  }
  return {};
}

Json parse_json(std::string_view text, const InputFile& file) {
  Json document;
  DocumentBuilder builder(document, file);
  Json::sax_parse(text.begin(), text.end(), static_cast<nlohmann::json_sax<Json>*>(&builder));
  return document;
}

std::int64_t integer_of(const Json& value) {
  if (!value.is_number_integer()) fail<ValueError>("a {} stands in the place of an integer", value.type_name());
  return value.get<std::int64_t>();
}

Unpacked::Unpacked(const Json& item)
    : parsed_(item.is_binary() ? Json::parse(item.get_binary()) : Json()), value_(item.is_binary() ? parsed_ : item) {}

Tagged::Tagged(const Json& object) : tag(only_member(object).first), value(only_member(object).second) {}

Archive::Archive(const char* op, const std::string& path)
    : zip_(std::make_shared<ZipArchive>(op, unless_onnx(op, path))) {
  find_model();
  if (const ZipEntry* order = zip_->find(root_ + "byteorder"); order != nullptr && zip_->read(*order, 64) != "little") {
    file().refuse("was saved on a big-endian machine; export it again on a little-endian one");
  }
  list_tensors(root_ + "data/weights/", model_name_ + "_weights_config.json");
  list_tensors(root_ + "data/constants/", model_name_ + "_constants_config.json");
}

void Archive::find_model() {
  const auto holds = [&](std::string_view part) {
    return std::ranges::any_of(zip_->entries(), [&](const auto& entry) { return entry.first.find(part) != part.npos; });
  };
  for (const auto& [name, entry] : zip_->entries()) {
    const std::size_t folder = name.rfind("models/");
    if (folder == name.npos || !name.ends_with(".json") || model_name_ == "model") continue;
    if (zip_->find(name.substr(0, folder) + "archive_format") == nullptr) continue;
    root_ = name.substr(0, folder);
    model_name_ = name.substr(folder + 7, name.size() - folder - 12);
  }
  if (!model_name_.empty()) return;
  if (holds("data/aotinductor/")) {
    file().refuse(
        "is an AOTInductor package, which holds machine code and no graph; save the exported program itself, before it "
        "is compiled, with {}",
        how_to_export);
  }
  if (holds("/constants.pkl") || holds("/code/__torch__")) {
    file().refuse("is a TorchScript file, which Tenon does not read; export the Python model with {}", how_to_export);
  }
  if (holds("serialized_exported_program.json")) {
    file().refuse("was saved by PyTorch 2.7 or older; export it again with 2.9 or later");
  }
  if (holds("data.pkl")) {
    file().refuse("was written by torch.save, and holds weights but no graph; export the model with {}", how_to_export);
  }
  file().refuse("is a ZIP archive without an exported program; make one with {}", how_to_export);
}

Json Archive::document(const std::string& name) const {
  return parse_json(zip_->read(zip_->at(name), max_document_bytes), file());
}

Json Archive::model() const {
  Json model = document(root_ + "models/" + model_name_ + ".json");
  const std::int64_t schema = integer_of(model.at("schema_version").at("major"));
  if (schema != known_schema) {
    file().refuse(
        "has the {} schema {}, of PyTorch {}, and Tenon reads schema {}; {}export it with PyTorch 2.9 to 2.16",
        schema > known_schema ? "newer" : "older", schema, excerpt(model.value("torch_version", "?")), known_schema,
        schema > known_schema ? "upgrade Tenon, or " : "");
  }
  if (zip_->find(root_ + "data/weights/" + model_name_ + "_weights_config.json") == nullptr) {
    file().refuse("has no list of weights, as when PyTorch 2.8 has pickled them; export it again with 2.9 or later");
  }
  return model;
}

void Archive::list_tensors(const std::string& folder, const std::string& config) {
  if (zip_->find(folder + config) == nullptr) return;
  const Json listed = document(folder + config);
  for (const auto& [name, payload] : listed.at("config").get_ref<const Json::object_t&>()) {
    if (folder.ends_with("/weights/")) saved_names_[name] = payload.at("is_param").get<bool>();
    if (payload.at("use_pickle").get<bool>()) {
      tensors_[name] = {};
    } else {
      tensors_[name] =
          described(name, zip_->at(folder + string_of(payload.at("path_name"))), payload.at("tensor_meta"));
    }
  }
}

SavedTensor Archive::described(const std::string& name, const ZipEntry& entry, const Json& meta) const {
  const std::int64_t code = integer_of(meta.at("dtype"));
  const std::optional<DType> dtype = dtype_of_code(code);
  if (!dtype) file().refuse("has \"{}\" of {}, which Tenon lacks", excerpt(name), name_of_dtype_code(code));
  if (integer_of(meta.at("layout")) != strided_layout) {
    file().refuse("has the sparse tensor \"{}\"; make it dense before the export", excerpt(name));
  }
  const SavedTensor stored{&entry, *dtype, constant_sizes(meta.at("sizes")), constant_sizes(meta.at("strides")),
                           integer_of(meta.at("storage_offset").at("as_int"))};
  const std::string label = excerpt(name);
  if (stored.strides.size() != stored.shape.size()) file().refuse("has \"{}\" without a stride for each axis", label);
  if (checked_count(label.c_str(), stored.shape) == 0) return stored;
  const auto available = static_cast<std::int64_t>(entry.size / element_size(*dtype));
  if (stored.offset < 0 || checked_reach(label.c_str(), stored.shape, stored.strides) > available - stored.offset) {
    file().refuse("has only {} bytes for \"{}\", of shape {}; it is damaged, or was exported from fake tensors",
                  entry.size, label, stored.shape);
  }
  return stored;
}

const SavedTensor& Archive::stored(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) file().refuse("has no values for \"{}\"", excerpt(name));
  if (found->second.entry == nullptr) {
    file().refuse("holds \"{}\" as a pickle, which is never run; make it a plain tensor before the export",
                  excerpt(name));
  }
  return found->second;
}

/// Straight into the tensor on the CPU, and a chunk at a time to any other device.
Tensor Archive::read_entry(const ZipEntry& entry, DType dtype, const Device& device) const {
  if (entry.size % element_size(dtype) != 0)
    file().refuse("has {} bytes of {} in \"{}\"", entry.size, dtype, excerpt(entry.name));
  const StoredElements elements{zip_range(zip_, entry), &stored_type(dtype)};
  ElementReader reader(elements);
  if (device == Device::cpu()) return reader.next(elements.count());
  Tensor whole = empty({elements.count()}, {.dtype = dtype, .device = device});
  for (std::int64_t first = 0; first < elements.count(); first += reader.chunk()) {
    const std::int64_t length = std::min(reader.chunk(), elements.count() - first);
    whole.narrow(0, first, length).copy_(reader.next(length));
  }
  return whole;
}

std::vector<Tensor> Archive::read(const std::vector<SavedTensor>& tensors, const Device& device) const {
  const Unrecorded at_once;
  std::map<std::pair<const ZipEntry*, DType>, Tensor> wholes;
  std::vector<std::size_t> sizes;
  for (const SavedTensor& stored : tensors) {
    if (wholes.try_emplace({stored.entry, stored.dtype}).second) sizes.push_back(stored.entry->size);
  }
  if (device == Device::cpu()) expect_host_tensors(sizes);
  std::multimap<const ZipEntry*, std::size_t> earlier;
  std::vector<Tensor> results;
  for (const SavedTensor& stored : tensors) {
    const auto [first, last] = earlier.equal_range(stored.entry);
    const auto same = std::find_if(first, last, [&](const auto& other) { return tensors[other.second] == stored; });
    if (element_count(stored.shape) == 0) {
      results.push_back(empty(stored.shape, {.dtype = stored.dtype, .device = device}));
    } else if (same != last) {
      results.push_back(results[same->second]);
    } else {
      Tensor& whole = wholes[{stored.entry, stored.dtype}];
      if (!whole.defined()) whole = read_entry(*stored.entry, stored.dtype, device);
      earlier.emplace(stored.entry, results.size());
      results.push_back(make_tensor(view_of(as_strided(whole, stored.shape, stored.strides, stored.offset))));
    }
  }
  return results;
}

}  // namespace tenon::detail::exported
