// Streams a file of weights into a module, after checking all that could go wrong.

#include "autograd/tensor_impl.hpp"
#include "io/stored_weights.hpp"
#include "nn/modules/module_state.hpp"
#include "nn/state_loading.hpp"
#include "runtime/primitives.hpp"
#include "runtime/recorder.hpp"

#include <tenon/io/weights.hpp>

#include <algorithm>
#include <set>
#include <unordered_map>

namespace tenon {
namespace detail {
namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

/// Zeros of the stored shapes and dtypes that take no memory, for `StateLoading` to check.
StateDict stand_ins(const StoredTensors& stored) {
  const Unrecorded at_once;
  const View zeros = filled(host_device(), {2}, 0, float64);
  StateDict values;
  for (const auto& [name, x] : stored) {
    values.emplace(name, make_tensor({zeros.storage, x.shape, broadcast_strides({}, {}, x.shape), 0, x.dtype()}));
  }
  return values;
}

/// As `dtype`, and bit for bit.
bool store_same_values(const StoredTensor& a, const StoredTensor& b, DType dtype) {
  if (a == b) return true;
  const Unrecorded at_once;
  const auto same = [&](const Tensor& x, const Tensor& y) {
    return stored_bytes(as_stored(x.to(dtype))) == stored_bytes(as_stored(y.to(dtype)));
  };
  const auto is_plain = [](const StoredTensor& x) { return is_contiguous(x.shape, x.strides) && !x.has_flags(); };
  if (!is_plain(a) || !is_plain(b)) return same(read_stored(a), read_stored(b));
  ElementReader first(*a.elements);
  ElementReader second(*b.elements);
  first.skip(a.offset);
  second.skip(b.offset);
  for (std::int64_t left = element_count(a.shape); left > 0; left -= first.chunk()) {
    const std::int64_t count = std::min(left, first.chunk());
    if (!same(first.next(count), second.next(count))) return false;
  }
  return true;
}

/// One for each tensor of the module that the file has. A tied one whose stored values differ adds to `problems`.
std::vector<StoredCopy> plan_stored_copies(const StateTargets& targets, const StoredTensors& stored,
                                           std::string& problems) {
  std::vector<StoredCopy> copies;
  std::unordered_map<const TensorImpl*, const StoredTensors::value_type*> first_names;
  for (const StateTarget& target : targets) {
    const auto found = stored.find(target.name);
    if (found == stored.end()) continue;
    const auto [first, is_first] = first_names.emplace(&target.tensor.impl(), &*found);
    if (is_first) {
      copies.push_back({target.tensor, &found->second});
    } else if (!store_same_values(first->second->second, found->second, target.tensor.dtype())) {
      problems += text("\n  {} and {} are tied, but their values differ; drop one", first->second->first, target.name);
    }
  }
  return copies;
}

/// A checkpoint or DataParallel puts a part of its own before each name.
std::string prefix_advice(const StoredTensors& stored, const std::vector<std::string>& missing, std::string given) {
  if (missing.empty()) return {};
  if (!given.empty() && !given.ends_with('.')) given += '.';
  for (const auto& [name, x] : stored) {
    if (!name.ends_with('.' + missing[0])) continue;
    const std::string prefix = name.substr(0, name.size() - missing[0].size());
    if (std::ranges::all_of(missing, [&](const std::string& key) { return stored.contains(prefix + key); })) {
      return text("\n  the missing ones are there under another name; pass {{.prefix = \"{}\"}}",
                  excerpt(given + prefix));
    }
  }
  return {};
}

/// Reads to the end whatever could still prove damaged, so that the error comes before the module changes.
void verify_stored(std::span<const StoredCopy> copies) {
  std::set<const StoredElements*> seen;
  for (const StoredCopy& copy : copies) {
    const StoredElements& elements = *copy.source->elements;
    const bool may_fail = elements.bytes.may_be_damaged || elements.type->safetensors_name == "U64";
    if (may_fail && seen.insert(&elements).second) ElementReader(elements).skip(elements.count());
  }
}

}  // namespace
}  // namespace detail

IncompatibleKeys load_weights(const nn::Module& model, const std::string& path, const LoadWeightsOptions& options) {
  using namespace detail;
  const HostRead reading("load_weights");
  const StoredTensors stored = open_weights_below("load_weights", path, options.prefix);
  const StateTargets targets = persistent_tensors(model);
  const StateLoading loading(targets, stand_ins(stored));
  std::string problems = loading.problems(options.strict);
  std::vector<StoredCopy> copies;
  if (problems.empty()) copies = plan_stored_copies(targets, stored, problems);
  if (!problems.empty()) {
    fail<ValueError>("load_weights: {} does not fit {}, which is unchanged:{}{}", path, model.state().description,
                     prefix_advice(stored, loading.keys().missing_keys, options.prefix), problems);
  }
  verify_stored(copies);
  copy_stored(copies);
  return loading.keys();
}

}  // namespace tenon
