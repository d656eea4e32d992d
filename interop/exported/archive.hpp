#pragma once

// The .pt2 container: its JSON documents and its tensors.

#include "io/zip.hpp"

#include <tenon/state_dict.hpp>

#include <nlohmann/json.hpp>

namespace tenon::detail::exported {

using Json = nlohmann::json;

/// A parameter, buffer or constant, as a view of the bytes of an entry.
struct SavedTensor {
  const ZipEntry* entry = nullptr;
  DType dtype = float32;
  Shape shape{};
  Strides strides{};
  std::int64_t offset = 0;

  friend bool operator==(const SavedTensor&, const SavedTensor&) = default;
};

class Archive {
 public:
  /// Refuses any other kind of file with what it is, and what to do.
  Archive(const char* op, const std::string& path);

  const InputFile& file() const noexcept { return zip_->file(); }
  /// The program, whose schema has been checked.
  Json model() const;
  /// Refuses a name that the file lacks, or has only as a pickle.
  const SavedTensor& stored(const std::string& name) const;
  /// The keys of the model's `state_dict()`, and whether each is a parameter.
  const std::map<std::string, bool>& saved_names() const noexcept { return saved_names_; }
  /// Reads each entry once. Equal views give the same tensor.
  std::vector<Tensor> read(const std::vector<SavedTensor>& tensors, const Device& device) const;

 private:
  void find_model();
  Json document(const std::string& name) const;
  void list_tensors(const std::string& folder, const std::string& config);
  SavedTensor described(const std::string& name, const ZipEntry& entry, const Json& meta) const;
  Tensor read_entry(const ZipEntry& entry, DType dtype, const Device& device) const;

  std::shared_ptr<const ZipArchive> zip_;
  std::string root_;  ///< The folder that holds everything, with its slash.
  std::string model_name_;
  std::map<std::string, SavedTensor> tensors_;  ///< A pickle has no entry.
  std::map<std::string, bool> saved_names_;
};

/// Empty for one that Tenon lacks.
std::optional<DType> dtype_of_code(std::int64_t code);
std::string name_of_dtype_code(std::int64_t code);

/// A document that has been checked for its depth and its number of values.
Json parse_json(std::string_view text, const InputFile& file);
/// Unlike `Json::get`, it takes no real, whose conversion may be undefined.
std::int64_t integer_of(const Json& value);
inline const std::string& string_of(const Json& value) { return value.get_ref<const std::string&>(); }
inline const Json::array_t& items_of(const Json& value) { return value.get_ref<const Json::array_t&>(); }

/// One of a graph's `nodes` or `tensor_values`, which a document may hold as text.
class Unpacked : Scope {
 public:
  explicit Unpacked(const Json& item);

  const Json& operator*() const noexcept { return value_; }
  const Json* operator->() const noexcept { return &value_; }

 private:
  Json parsed_;
  const Json& value_;
};

/// One case of a union, which the schema writes as an object with one key.
struct Tagged {
  explicit Tagged(const Json& object);

  const std::string& tag;
  const Json& value;
};

}  // namespace tenon::detail::exported
