// Streams a file of weights into a module.

#include "io/stored_weights.hpp"
#include "nn/modules/module_state.hpp"
#include "nn/state_loading.hpp"
#include "nn/stored_values.hpp"
#include "runtime/recorder.hpp"

#include <tenon/io/weights.hpp>

#include <algorithm>

namespace tenon {
namespace detail {
namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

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

}  // namespace
}  // namespace detail

IncompatibleKeys load_weights(const nn::Module& model, const std::string& path, const LoadWeightsOptions& options) {
  using namespace detail;
  const HostRead reading("load_weights");
  const StoredTensors stored = open_weights_below("load_weights", path, options.prefix);
  StoredValues in_file;
  StateDict values;
  for (const auto& [name, x] : stored) values.emplace(name, in_file.stand_in(x));
  const StateLoading loading(persistent_tensors(model), values, &in_file);
  if (const std::string problems = loading.problems(options.strict); !problems.empty()) {
    fail<ValueError>("load_weights: {} does not fit {}, which is unchanged:{}{}", path, model.state().description,
                     prefix_advice(stored, loading.keys().missing_keys, options.prefix), problems);
  }
  loading.apply();
  return loading.keys();
}

}  // namespace tenon
