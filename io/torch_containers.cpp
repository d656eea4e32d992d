// Walks the containers of a pickle, and names each tensor, number and string by its path.

#include "io/formats.hpp"
#include "io/torch_tensors.hpp"

#include <algorithm>
#include <bit>

namespace tenon::detail {
namespace {

constexpr int max_pickle_depth = 64;
constexpr std::size_t max_pickle_names = 1'000'000;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// As Python's `hex` writes it.
std::string big_integer_text(std::string bytes) {
  const bool is_negative = static_cast<unsigned char>(bytes.back()) >= 0x80;
  std::string digits;
  bool carries = true;
  for (char& byte : bytes) {
    if (is_negative) byte = static_cast<char>(~byte + (carries ? 1 : 0));
    carries = carries && byte == 0;
  }
  for (std::size_t i = bytes.size(); i-- > 0;) digits += text("{:02x}", static_cast<unsigned char>(bytes[i]));
  digits.erase(0, std::min(digits.find_first_not_of('0'), digits.size() - 1));
  return (is_negative ? "-0x" : "0x") + digits;
}

bool is_pickled_module(const PickleValue& object) {
  constexpr std::size_t among_the_first = 64;
  if (object.state == nullptr) return false;
  const auto keys = std::span(object.state->items).first(std::min(object.state->items.size(), among_the_first));
  return std::ranges::any_of(keys, [](const PickleValue* key) { return key->is_text("_parameters"); });
}

/// What an object is, and how to save it so that it loads.
std::string unreadable_object(const PickleValue& object) {
  std::string_view name = pickled_name(object);
  if (is_pickled_module(object)) {
    return text(
        "a whole pickled model of class {}, which only its Python code can rebuild; save model.state_dict(), or "
        "use torch.export.save and load_exported",
        name);
  }
  const PickleValue* arguments = object.arguments;
  if (name.starts_with("torch._utils._rebuild_parameter") && arguments != nullptr && !arguments->items.empty()) {
    name = pickled_name(*arguments->items[0]);
  }
  if (name == "torch._utils._rebuild_sparse_tensor") return "a sparse tensor; save tensor.to_dense()";
  if (name == "torch._utils._rebuild_qtensor") return "a quantized tensor; save tensor.dequantize()";
  if (name == "torch._utils._rebuild_meta_tensor_no_storage") return "a tensor on the meta device, which has no values";
  if (name.starts_with("torch._utils._rebuild") || name.starts_with("torch._tensor._rebuild")) {
    return "a tensor of a dtype, layout or class that Tenon lacks; save a plain one, as with tensor.float()";
  }
  if (name.starts_with("numpy.core.") || name.starts_with("numpy._core.")) {
    return "NumPy data that no dtype holds; save bools or numbers";
  }
  return text("a call of {}, which is never run; only tensors, numbers, strings and plain containers are read",
              name.empty() ? "a Python object" : name);
}

class PickleFlattener {
 public:
  explicit PickleFlattener(const TorchArchive& archive) : file_(archive.file), tensors_(archive) {}

  StoredWeights weights;

  void visit(const PickleValue& value, const std::string& name, int depth) {
    spend(1, name.size());
    if (depth > max_pickle_depth) {
      file_->refuse("nests \"{}\" past the limit of {} levels, or within itself", excerpt(name, 60), max_pickle_depth);
    }
    switch (value.kind) {
      case Kind::None: return;
      case Kind::Bool:
      case Kind::Integer:
      case Kind::Real: return add_numbers(name, std::array{&value}, {});
      case Kind::BigInteger:
      case Kind::Text:
      case Kind::Bytes:
      case Kind::Global: return add_text(name, key_text(value, depth));
      case Kind::Sequence: return visit_sequence(value.items, name, depth);
      case Kind::Dict: return visit_dict(value.items, name, depth);
      case Kind::Object:
      case Kind::Persistent: return visit_object(value, name, depth);
    }
  }

 private:
  using Kind = PickleValue::Kind;
  using Items = std::span<const PickleValue* const>;

  static std::string joined(const std::string& name, const std::string& key, int depth) {
    return depth == 0 ? key : name + '.' + key;
  }

  void visit_sequence(Items items, const std::string& name, int depth) {
    spend(items.size(), 0);
    const auto is_number = [](const PickleValue* x) {
      return x->kind == Kind::Bool || x->kind == Kind::Integer || x->kind == Kind::Real;
    };
    if (!items.empty() && std::ranges::all_of(items, is_number)) return add_numbers(name, items, {items.size()});
    for (std::size_t i = 0; i < items.size(); ++i) visit(*items[i], joined(name, std::to_string(i), depth), depth + 1);
  }

  void visit_dict(Items items, const std::string& name, int depth) {
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
      visit(*items[i + 1], joined(name, key_text(*items[i], depth), depth), depth + 1);
    }
  }

  void visit_object(const PickleValue& object, const std::string& name, int depth) {
    if (std::optional<StoredTensor> tensor = tensors_.find(object)) return add_tensor(name, std::move(*tensor));
    if (const std::optional<std::string> bytes = tensors_.find_bytes(object)) return add_text(name, *bytes);
    const std::string_view callee = object.kind == Kind::Object ? pickled_name(object) : "";
    const Items arguments = object.arguments->items;
    const PickleValue* first = arguments.empty() ? nullptr : arguments[0];
    if (is_one_of(callee, {"collections.OrderedDict", "collections.Counter", "collections.defaultdict"})) {
      if (first != nullptr && first->kind == Kind::Dict) visit_dict(first->items, name, depth);
      // Python 2 passes a list of pairs.
      if (first != nullptr && first->kind == Kind::Sequence) {
        spend(first->items.size(), 0);
        for (const PickleValue* pair : first->items) visit_dict(pair->items, name, depth);
      }
      visit_dict(object.items, name, depth);
    } else if (is_one_of(callee, {"torch.Size", "builtins.set", "builtins.frozenset", "collections.deque"})) {
      visit_sequence(object.items.empty() && first != nullptr ? first->items : object.items, name, depth);
    } else if (callee == "builtins.complex" && arguments.size() == 2) {
      add_numbers(name, arguments, {}, complex128);
    } else if (callee == "torch.device" && first != nullptr) {
      add_text(name, arguments.size() > 1 ? text("{}:{}", first->text, arguments[1]->integer) : first->text);
    } else if (callee == "torch.torch_version.TorchVersion" && first != nullptr) {
      add_text(name, first->text);
    } else {
      const std::string what = unreadable_object(object);
      const std::string error =
          file_->sentence(depth == 0 ? "holds " + what : text("holds as \"{}\" {}", excerpt(name), what));
      claim(name, error.size());
      weights.refusals[name] = error;
    }
  }

  /// As Python's `str` would write it, but for the quotes inside a tuple.
  std::string key_text(const PickleValue& key, int depth) {
    spend(1, key.text.size());
    switch (key.kind) {
      case Kind::None: return "None";
      case Kind::Bool: return key.integer != 0 ? "True" : "False";
      case Kind::Integer: return std::to_string(key.integer);
      case Kind::BigInteger: spend(key.text.size(), 0); return big_integer_text(key.text);
      case Kind::Real: return text("{}", key.real);
      case Kind::Text:
      case Kind::Bytes:
      case Kind::Global: return key.text;
      default: break;
    }
    if (depth > max_pickle_depth) file_->refuse("nests a key past the limit of {} levels", max_pickle_depth);
    std::string parts;
    for (const PickleValue* part : key.arguments != nullptr ? key.arguments->items : key.items) {
      parts += (parts.empty() ? "" : ", ") + key_text(*part, depth + 1);
    }
    return text("{}({})", pickled_name(key), parts);
  }

  /// By default, in the narrowest of bool, int64 and float64 that takes them all.
  void add_numbers(const std::string& name, Items numbers, const Shape& shape, std::optional<DType> given = {}) {
    const auto has = [&](Kind kind) { return std::ranges::count(numbers, kind, &PickleValue::kind) > 0; };
    const DType dtype = given.value_or(has(Kind::Real) ? float64 : has(Kind::Integer) ? int64 : bool_);
    const DType part = real_dtype(dtype);
    std::string bytes;
    for (const PickleValue* number : numbers) {
      const double real = number->kind == Kind::Real ? number->real : static_cast<double>(number->integer);
      bytes +=
          to_little_endian(part == float64 ? std::bit_cast<std::int64_t>(real) : number->integer, element_size(part));
    }
    add_tensor(name, stored_array(held_bytes(file_, std::move(bytes)), {.type = &stored_type(dtype), .shape = shape}));
  }

  void add_tensor(const std::string& name, StoredTensor tensor) {
    claim(name, 0);
    weights.tensors[name] = std::move(tensor);
  }

  void add_text(const std::string& name, const std::string& value) {
    spend(0, value.size());
    count_name();
    weights.metadata[name] = value;
  }

  void claim(const std::string& name, std::size_t bytes) {
    spend(0, bytes);
    count_name();
    if (weights.tensors.contains(name) || weights.refusals.contains(name)) {
      file_->refuse("has two values whose keys both join to \"{}\"; rename one", excerpt(name));
    }
  }

  void count_name() {
    if (++names_ > max_pickle_names) file_->refuse("has more named values than the limit of {}", max_pickle_names);
  }

  /// A small pickle can list one container many times at each level, so the walk has limits of its own.
  void spend(std::size_t values, std::size_t bytes) {
    values_ += values;
    bytes_ += bytes;
    if (values_ > max_pickle_values) file_->refuse("unfolds past the limit of {} values", max_pickle_values);
    if (bytes_ > max_header_bytes) file_->refuse("unfolds past the limit of 100 MB of names and text");
  }

  std::shared_ptr<const InputFile> file_;
  TorchTensors tensors_;
  std::size_t names_ = 0;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

StoredWeights flatten_pickle(const TorchArchive& archive, const PickleValue& root) {
  PickleFlattener flattener(archive);
  flattener.visit(root, "", 0);
  return std::move(flattener.weights);
}

}  // namespace tenon::detail
