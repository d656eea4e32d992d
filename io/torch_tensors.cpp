// Reads layouts out of the calls with which PyTorch and NumPy would rebuild their tensors.

#include "io/torch_tensors.hpp"

#include "core/layout.hpp"
#include "io/formats.hpp"

namespace tenon::detail {
namespace {

using PickleKind = PickleValue::Kind;

std::string_view after_last_dot(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// NumPy 2 renamed the module.
bool is_numpy_function(std::string_view name, std::string_view function) {
  for (const std::string_view module : {"numpy.core.", "numpy._core."}) {
    if (name.starts_with(module) && name.substr(module.size()) == function) return true;
  }
  return false;
}

/// Protocol 2 writes bytes as the text whose code points they are.
std::string code_points(std::string_view utf8) {
  std::string bytes;
  for (std::size_t i = 0; i < utf8.size(); ++i) {
    const auto lead = static_cast<unsigned char>(utf8[i]);
    bytes += lead < 0x80 || i + 1 == utf8.size() ? utf8[i] : static_cast<char>(lead << 6 | (utf8[++i] & 0x3f));
  }
  return bytes;
}

bool has_flag(const PickleValue& flags, std::string_view name) {
  constexpr std::size_t most = 8;
  for (std::size_t i = 0; i + 1 < std::min(flags.items.size(), most); i += 2) {
    if (flags.items[i]->is_text(name)) return flags.items[i + 1]->integer != 0;
  }
  return false;
}

}  // namespace

std::string_view pickled_name(const PickleValue& value) {
  const PickleValue* named = value.kind == PickleKind::Object ? value.callee : &value;
  // The old format stores a module's class as ("module", class, file, source).
  if (named->kind == PickleKind::Persistent && named->arguments->items.size() > 1) named = named->arguments->items[1];
  return named->kind == PickleKind::Global ? named->text : std::string_view();
}

std::optional<TorchStorage> torch_storage(const InputFile& file, const PickleValue& value) {
  if (value.kind != PickleKind::Persistent) return {};
  // ("storage", class, key, device, count), and in the old format a view or None.
  const std::vector<const PickleValue*>& id = value.arguments->items;
  if (id.empty() || !id[0]->is_text("storage")) return {};
  constexpr std::size_t longest_key = 200;
  if (id.size() < 5 || id[2]->kind != PickleKind::Text || id[2]->text.size() > longest_key ||
      id[4]->kind != PickleKind::Integer) {
    file.refuse("has a damaged pickle: a storage lacks its key or size");
  }
  const std::string_view name = after_last_dot(pickled_name(*id[1]));
  TorchStorage storage{id[2]->text, torch_storage_type(name)};
  // Quantized tensors are refused, but the old format needs their sizes to find the others.
  if (name.ends_with("UntypedStorage") || name.starts_with("Q")) {
    storage.type = &stored_type(name == "QInt32Storage" ? int32 : uint8);
  }
  if (storage.type == nullptr) file.refuse("has a {}, whose elements no dtype holds", excerpt(name));
  storage.size = stored_count(file, "storage", {id[4]->integer}) * storage.type->bytes;
  if (id.size() > 5 && id[5]->items.size() > 1) storage.offset = id[5]->items[1]->integer;
  if (storage.offset < 0 || storage.offset > id[4]->integer) file.refuse("has a view outside its storage");
  return storage;
}

std::optional<StoredTensor> TorchTensors::find(const PickleValue& value) {
  if (const std::optional<TorchStorage> storage = torch_storage(file_, value)) {
    StoredTensor all{elements_of(*storage, *storage->type), {}, {1}, storage->offset};
    all.shape = {all.elements->count() - all.offset};
    return all;
  }
  if (value.kind != PickleKind::Object) return {};
  if (!pickled_name(value).starts_with("numpy.")) return rebuild(*value.callee, *value.arguments, 0);
  const auto [known, is_new] = arrays_.try_emplace(&value);
  if (is_new) known->second = numpy_array(value);
  return known->second;
}

std::optional<StoredTensor> TorchTensors::rebuild(const PickleValue& callee, const PickleValue& arguments, int depth) {
  constexpr int deepest = 8;
  if (depth > deepest) damaged("it wraps itself");
  if (callee.kind != PickleKind::Global) return {};
  const std::string_view name = callee.text;
  if (name == "torch._utils._rebuild_tensor" || name == "torch._utils._rebuild_tensor_v2" ||
      name == "torch._utils._rebuild_tensor_v3") {
    return strided(name, arguments);
  }
  // A subclass, or a tensor with attributes: (function, class, arguments, attributes).
  if (name == "torch._tensor._rebuild_from_type_v2" || name == "torch._tensor._rebuild_from_type" ||
      name == "torch.tensor._rebuild_from_type") {
    return rebuild(item(&arguments, 0), item(&arguments, 2), depth + 1);
  }
  if (name == "torch._utils._rebuild_parameter" || name == "torch._utils._rebuild_parameter_with_state" ||
      name == "torch._utils._rebuild_device_tensor_from_cpu_tensor" ||
      (name == "torch.nn.parameter.Parameter" && !arguments.items.empty())) {
    const PickleValue& data = item(&arguments, 0);
    if (data.kind == PickleKind::Object) return rebuild(*data.callee, *data.arguments, depth + 1);
  }
  return {};
}

/// The arguments are (storage, offset, sizes, strides, requires_grad, hooks), then a dtype in version 3, then flags.
std::optional<StoredTensor> TorchTensors::strided(std::string_view function, const PickleValue& arguments) {
  const std::optional<TorchStorage> storage = torch_storage(file_, item(&arguments, 0));
  if (!storage) damaged("it has no storage");
  const bool has_dtype = function.ends_with("v3");
  const StoredType* type = has_dtype ? torch_type(after_last_dot(pickled_name(item(&arguments, 6)))) : storage->type;
  if (type == nullptr) return {};

  const PickleValue& offset = item(&arguments, 1);
  StoredTensor x{elements_of(*storage, *type), sizes(item(&arguments, 2)), sizes(item(&arguments, 3))};
  if (offset.kind != PickleKind::Integer || offset.integer < 0) damaged("its offset is not a count");
  if (x.strides.size() != x.shape.size()) damaged(text("strides {} do not match shape {}", x.strides, x.shape));
  if (stored_count(file_, "tensor", x.shape) == 0) {
    x.strides = contiguous_strides(x.shape);
    return x;
  }
  std::int64_t room = x.elements->count() - storage->offset;
  bool fits = offset.integer < room;
  if (fits) room -= offset.integer + 1;
  for (std::size_t axis = 0; fits && axis < x.shape.size(); ++axis) {
    // Any stride will do along an axis of one element, so a huge one must not reach the kernels.
    if (x.shape[axis] == 1) x.strides[axis] = std::min(x.strides[axis], x.elements->count());
    fits = x.shape[axis] == 1 || x.strides[axis] <= room / (x.shape[axis] - 1);
    if (fits) room -= x.strides[axis] * (x.shape[axis] - 1);
  }
  if (!fits) {
    damaged(text("shape {} with strides {} from offset {} does not fit its storage of {} elements", x.shape, x.strides,
                 offset.integer, x.elements->count()));
  }
  x.offset = storage->offset + offset.integer;
  if (const std::size_t flags_at = has_dtype ? 7 : 6; arguments.items.size() > flags_at) {
    x.is_negated = has_flag(*arguments.items[flags_at], "neg");
    x.is_conjugated = has_flag(*arguments.items[flags_at], "conj");
  }
  if (x.has_flags() && (!is_inexact(x.dtype()) || element_count(x.shape) > x.elements->count())) return {};
  return x;
}

std::shared_ptr<const StoredElements> TorchTensors::elements_of(const TorchStorage& storage, const StoredType& type) {
  std::shared_ptr<const StoredElements>& elements = elements_[{storage.key, &type}];
  if (!elements) {
    elements = std::make_shared<StoredElements>(StoredElements{archive_.bytes_of(storage), &type, archive_.big_endian});
  }
  if (elements->bytes.size != storage.size) {
    file_.refuse("is damaged: storage \"{}\" has {} bytes, but needs {}", excerpt(storage.key), elements->bytes.size,
                 storage.size);
  }
  return elements;
}

std::optional<StoredTensor> TorchTensors::numpy_array(const PickleValue& object) {
  const std::string_view name = pickled_name(object);
  const PickleValue* arguments = object.arguments;
  if (is_numpy_function(name, "multiarray.scalar")) return numpy_elements({}, item(arguments, 0), item(arguments, 1));
  if (is_numpy_function(name, "multiarray._reconstruct")) {
    // (version, shape, dtype, Fortran order, data).
    const PickleValue* state = object.state;
    return numpy_elements({.shape = sizes(item(state, 1)), .column_major = item(state, 3).integer != 0}, item(state, 2),
                          item(state, 4));
  }
  if (is_numpy_function(name, "numeric._frombuffer") && !item(arguments, 3).is_text("K")) {
    return numpy_elements({.shape = sizes(item(arguments, 2)), .column_major = item(arguments, 3).is_text("F")},
                          item(arguments, 1), item(arguments, 0));
  }
  return {};
}

std::optional<StoredTensor> TorchTensors::numpy_elements(StoredArray array, const PickleValue& dtype,
                                                         const PickleValue& data) {
  if (pickled_name(dtype) != "numpy.dtype") damaged("an array has no dtype");
  array.type = npy_type(item(dtype.arguments, 0).text);
  if (array.type == nullptr) return {};
  array.big_endian = item(dtype.state, 1).is_text(">");
  std::optional<std::string> bytes = find_bytes(data);
  if (!bytes || bytes->size() != stored_count(file_, "array", array.shape) * array.type->bytes) {
    damaged(text("an array lacks the bytes of its shape {}", array.shape));
  }
  return stored_array(held_bytes(archive_.file, std::move(*bytes)), array);
}

std::optional<std::string> TorchTensors::find_bytes(const PickleValue& value) {
  const PickleValue* data = &value;
  const auto calls = [&](std::string_view name) {
    return data->kind == PickleKind::Object && pickled_name(*data) == name;
  };
  if (calls("builtins.bytes") || calls("builtins.bytearray")) {
    if (data->arguments->items.empty()) return "";
    data = data->arguments->items[0];
  }
  const bool is_encoded = calls("_codecs.encode") && item(data->arguments, 1).is_text("latin1");
  if (is_encoded) data = &item(data->arguments, 0);
  if (data->kind != PickleKind::Bytes && data->kind != PickleKind::Text) return {};
  // A pickle can name one string any number of times.
  copied_bytes_ += data->text.size();
  if (copied_bytes_ > max_header_bytes) file_.refuse("has a pickle whose arrays are past the limit of 100 MB");
  return is_encoded ? code_points(data->text) : data->text;
}

const PickleValue& TorchTensors::item(const PickleValue* tuple, std::size_t position) const {
  if (tuple == nullptr || position >= tuple->items.size()) damaged("it lacks an argument");
  return *tuple->items[position];
}

Shape TorchTensors::sizes(const PickleValue& tuple) const {
  const PickleValue& list = pickled_name(tuple) == "torch.Size" ? item(tuple.arguments, 0) : tuple;
  if (list.kind != PickleKind::Sequence) damaged("its sizes or strides are not a tuple");
  if (list.items.size() > max_rank) file_.refuse("has a tensor with more axes than the limit of {}", max_rank);
  Shape values;
  for (const PickleValue* size : list.items) {
    if (size->kind != PickleKind::Integer || size->integer < 0) damaged("a size or stride is not a count");
    values.push_back(size->integer);
  }
  return values;
}

void TorchTensors::damaged(std::string_view problem) const { file_.refuse("has a damaged tensor: {}", problem); }

}  // namespace tenon::detail
