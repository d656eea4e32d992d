// Parses and checks the JSON header of a safetensors file.

#include "io/safetensors_header.hpp"

#include "core/layout.hpp"

#include <limits>
#include <nlohmann/json.hpp>
#include <set>

namespace tenon::detail {
namespace {

/// Takes the header token by token. A document tree would cost many times the size of a damaged header before the
/// first check could refuse it.
class SafetensorsHeaderParser final : public nlohmann::json::json_sax_t {
 public:
  explicit SafetensorsHeaderParser(const InputFile& file) : file_(file) {}

  SafetensorsHeader header;

  bool null() override { return (place_ == Place::Root && name_ == safetensors_metadata_key) || other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(number_integer_t /*negative*/) override { return other_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return other_value(); }
  bool binary(binary_t& /*value*/) override { return other_value(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (place_ != Place::List || value > std::numeric_limits<std::int64_t>::max()) return other_value();
    if (numbers_.size() == max_rank) damaged(text("{} has more numbers than the limit of {}", field(), max_rank));
    numbers_.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (place_ == Place::Metadata) {
      if (!header.metadata.emplace(key_, std::move(value)).second) repeated(key_);
    } else if (place_ == Place::Entry && key_ == "dtype") {
      entry_->dtype = std::move(value);
    } else {
      other_value();
    }
    return true;
  }

  bool key(string_t& key) override {
    if (place_ == Place::Root) {
      name_ = std::move(key);
      const bool is_new =
          name_ == safetensors_metadata_key ? !std::exchange(has_metadata_, true) : !header.entries.contains(name_);
      if (!is_new) repeated(name_);
    } else if (place_ != Place::Unknown) {
      key_ = std::move(key);
      if (place_ == Place::Entry && is_known_field() && !fields_.insert(key_).second) repeated(key_);
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (place_ == Place::Outside) {
      place_ = Place::Root;
    } else if (place_ != Place::Root) {
      enter_unknown();
    } else if (name_ == safetensors_metadata_key) {
      place_ = Place::Metadata;
    } else {
      place_ = Place::Entry;
      entry_ = &header.entries[name_];
      fields_.clear();
    }
    return true;
  }

  bool end_object() override {
    if (place_ == Place::Unknown) return leave_unknown();
    if (place_ == Place::Entry && fields_.size() != 3) {
      damaged(text("\"{}\" needs a dtype, a shape and data_offsets", excerpt(name_)));
    }
    place_ = place_ == Place::Root ? Place::Outside : Place::Root;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ == Place::Entry && (key_ == "shape" || key_ == "data_offsets")) {
      place_ = Place::List;
      numbers_ = {};
    } else {
      enter_unknown();
    }
    return true;
  }

  bool end_array() override {
    if (place_ == Place::Unknown) return leave_unknown();
    if (key_ == "shape") {
      entry_->shape = numbers_;
    } else {
      if (numbers_.size() != 2 || numbers_[0] > numbers_[1]) damaged(field() + " must be a start and an end");
      entry_->begin = numbers_[0];
      entry_->end = numbers_[1];
    }
    place_ = Place::Entry;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    damaged(text("it is not JSON in UTF-8 at byte {}", position));
  }

  [[noreturn]] void damaged(const std::string& problem) const { file_.refuse("has a damaged header: {}", problem); }

 private:
  /// `Unknown` is inside a field that the format does not have, which the safetensors package skips too.
  enum class Place : std::uint8_t { Outside, Root, Metadata, Entry, List, Unknown };

  bool is_known_field() const { return key_ == "dtype" || key_ == "shape" || key_ == "data_offsets"; }
  std::string field() const { return text("the {} of \"{}\"", key_, excerpt(name_)); }
  [[noreturn]] void repeated(const std::string& key) const { damaged(text("\"{}\" appears twice", excerpt(key))); }

  /// A value that only an unknown field may have.
  bool other_value() const {
    if (place_ == Place::Unknown || (place_ == Place::Entry && !is_known_field())) return true;
    if (place_ == Place::Outside) damaged("it must be a JSON object");
    if (place_ == Place::Root) damaged(text("\"{}\" must be a JSON object", excerpt(name_)));
    if (place_ == Place::Metadata) damaged(text("the metadata \"{}\" must be a string", excerpt(key_)));
    damaged(field() + (key_ == "dtype" ? " must be a string" : " must be a list of integers from 0 to 2^63 - 1"));
  }

  void enter_unknown() {
    constexpr int max_depth = 128;
    other_value();
    place_ = Place::Unknown;
    if (++unknown_depth_ > max_depth) damaged(text("\"{}\" is nested too deeply", excerpt(name_)));
  }

  bool leave_unknown() {
    if (--unknown_depth_ == 0) place_ = Place::Entry;
    return true;
  }

  const InputFile& file_;
  Place place_ = Place::Outside;
  std::string name_;  ///< The last key of the root.
  std::string key_;   ///< The last key one level below.
  bool has_metadata_ = false;
  SafetensorsHeader::Entry* entry_ = nullptr;
  std::set<std::string> fields_;
  Shape numbers_;
  int unknown_depth_ = 0;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(const InputFile& file, std::string_view json) {
  SafetensorsHeaderParser parser(file);
  // The JSON library would take it for the end, and ignore what follows.
  if (json.find('\0') != std::string_view::npos) parser.damaged("it has a zero byte");
  nlohmann::json::sax_parse(json, &parser);
  return std::move(parser.header);
}

std::string to_json(const char* op, const SafetensorsHeader& header) {
  nlohmann::json root = nlohmann::json::object();
  if (!header.metadata.empty()) root[std::string(safetensors_metadata_key)] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    root[name] = {{"dtype", entry.dtype},
                  {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
                  {"data_offsets", {entry.begin, entry.end}}};
  }
  try {
    return root.dump();
  } catch (const nlohmann::json::type_error& error) {
    fail<ValueError>("{}: names and metadata must be UTF-8: {}", op, error.what());
  }
}

}  // namespace tenon::detail
