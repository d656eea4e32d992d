// The names and metadata written here are a stored format: docs/checkpoints.md says what may change.

#include "autograd/random_state.hpp"
#include "core/log.hpp"
#include "nn/checkpoint_checksums.hpp"
#include "nn/data/data_loader.hpp"
#include "nn/optim/schedule_state.hpp"
#include "nn/stored_values.hpp"
#include "runtime/recorder.hpp"

#include <tenon/checkpoint.hpp>
#include <tenon/optim/loss_scaler.hpp>

#include <algorithm>
#include <charconv>
#include <unordered_map>
#include <unordered_set>

namespace tenon {
namespace detail {
namespace {

constexpr std::uint64_t checkpoint_version = 2;
constexpr const char* checkpoint_version_key = "tenon.checkpoint.version";
constexpr std::string_view reserved_metadata = "tenon.";

/// A part of a run, with its tensors under the names that they have in the file.
struct CheckpointSection {
  std::string name;
  CheckpointPart part;
  StateTargets tensors{};
  OptimizerState::Loading optimizer_loading{};

  bool owns(const std::string& key) const { return key == name || key.starts_with(name + '.'); }
  /// From names within the part.
  void set_tensors(StateTargets targets) {
    for (StateTarget& target : targets) target.name = text("{}.{}", name, target.name);
    tensors = std::move(targets);
  }
};

using CheckpointSections = std::vector<CheckpointSection>;

CheckpointSection section_of(const char* op, const std::string& name, const CheckpointPart& part) {
  CheckpointSection section{name, part};
  const auto list = [&]<class Part>(const Part& value) {
    if constexpr (std::is_same_v<Part, Tensor>) {
      section.tensors.push_back({name, value});
    } else if constexpr (std::is_same_v<Part, StateDict>) {
      section.set_tensors(targets_of(value));
    } else if constexpr (std::is_same_v<Part, nn::Module>) {
      section.set_tensors(persistent_tensors(value));  // Unlike detached ones, these show which are tied.
    } else {
      section.set_tensors(targets_of(value.state_dict()));
    }
  };
  std::visit(list, part);
  for (const StateTarget& target : section.tensors) {
    if (!target.tensor.defined()) fail<ValueError>("{}: {} is undefined", op, target.name);
  }
  return section;
}

CheckpointSections sections_of(const char* op, const TrainingState& state) {
  CheckpointSections sections;
  const auto add = [&](const std::string& name, const CheckpointPart& part) {
    sections.push_back(section_of(op, name, part));
  };
  if (state.model) add("model", *state.model);
  if (state.optimizer) add("optimizer", *state.optimizer);
  if (state.schedule) add("schedule", *state.schedule);
  if (state.ema) add("ema", *state.ema);
  if (state.loader) add("loader", *state.loader);
  for (const auto& [name, part] : state.extra) {
    if (name.empty() || name.find('.') != std::string::npos) {
      fail<ValueError>("{}: the name \"{}\" of an extra part must not be empty or hold a dot", op, name);
    }
    add("extra." + name, part);
  }
  if (state.random) {
    const View words = random_state();
    add("random",
        StateDict{{"key", make_tensor(words.selected(0, 0))}, {"counter", make_tensor(words.selected(0, 1))}});
  }
  if (const optim::LossScaler scaler; state.scaler && scaler.is_enabled()) add("scaler", scaler.state_dict());
  return sections;
}

/// An optimizer's state goes by position, so the metadata says which weight each position stood for. This gives each
/// parameter under the key of that note.
StateDict optimized_parameters(const CheckpointSections& sections) {
  StateDict parameters;
  for (const CheckpointSection& section : sections) {
    const auto* optimizer = std::get_if<optim::Optimizer>(&section.part);
    if (optimizer == nullptr) continue;
    std::size_t position = 0;
    for (const Tensor& parameter : optimizer->parameters()) {
      parameters.emplace(text("{}{}.state.{}", reserved_metadata, section.name, position++), parameter);
    }
  }
  return parameters;
}

/// The oldest that can hold them, so that older releases read all that they can.
std::uint64_t version_for(const CheckpointSections& sections) {
  const auto needs_second = [](const CheckpointSection& section) {
    if (const auto* optimizer = std::get_if<optim::Optimizer>(&section.part))
      return !optimizer->state().has_all_moments();
    return std::holds_alternative<data::DataLoader>(section.part) &&
           std::ranges::count(section.tensors, section.name + ".next_epoch", &StateTarget::name) > 0;
  };
  return std::ranges::any_of(sections, needs_second) ? 2 : 1;
}

void check_checkpoint_version(const OpenSafetensors& saved) {
  const auto found = saved.header.metadata.find(checkpoint_version_key);
  if (found == saved.header.metadata.end()) {
    saved.file.refuse("is not a checkpoint; for plain weights, use load_weights(model, path) or load_state_dict");
  }
  const std::string& digits = found->second;
  std::uint64_t version = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), version).ptr;
  if (version == 0 || end != digits.data() + digits.size()) {
    saved.file.refuse("is damaged: its checkpoint format version is \"{}\"", excerpt(digits));
  }
  if (version > checkpoint_version) {
    saved.file.refuse("has checkpoint format version {}, but this release of Tenon reads up to {}; upgrade Tenon",
                      version, checkpoint_version);
  }
}

bool has_section(const OpenSafetensors& saved, const CheckpointSection& section) {
  return std::ranges::any_of(saved.header.entries, [&](const auto& entry) { return section.owns(entry.first); });
}

/// Runs may move between precisions, but a scale that is dropped by mistake would change a run without a sign.
void reconcile_scaler(const OpenSafetensors& saved, const TrainingState& state, CheckpointSections& sections) {
  const bool is_saved = has_section(saved, {"scaler", {}});
  const bool is_wanted = std::ranges::count(sections, "scaler", &CheckpointSection::name) > 0;
  if (!state.scaler || is_saved == is_wanted) return;
  std::erase_if(sections, [](const CheckpointSection& section) { return section.name == "scaler"; });
  if (optimized_parameters(sections).empty()) return;
  warn(is_saved ? "load_checkpoint: the session does not scale its loss, so the saved scale is ignored; to go on with "
                  "it, call enable_mixed_precision before loading"
                : "load_checkpoint: the file has no loss scale, so the session keeps its own");
}

StateDict values_below(const std::string& name, const StateDict& values) {
  StateDict below;
  for (const auto& [key, value] : values) {
    if (key.starts_with(name + '.')) below.emplace(key.substr(name.size() + 1), value);
  }
  return below;
}

/// Counts and rates are read. Anything larger stays in the file, and its stand-in says only whether it is all zeros,
/// which is what an optimizer asks of its moments.
StateDict read_section(const OpenSafetensors& saved, const CheckpointSection& section, StoredValues& in_file) {
  constexpr std::int64_t largest_read = 64;
  StateDict values;
  PartChecksum checksum;
  for (const auto& [name, entry] : saved.header.entries) {
    if (!section.owns(name)) continue;
    const StoredTensor stored = saved.find(name);
    if (stored.elements->count() <= largest_read) {
      checksum.add(name, values.emplace(name, read_stored(stored)).first->second);
    } else {
      values.emplace(name, in_file.stand_in(stored, checksum.add(name, stored)));
    }
  }
  verify_part(saved, section.name, checksum);
  return values;
}

/// Which tensors an optimizer or a loader takes depends on the section's `values`.
void fit_section(CheckpointSection& section, StateDict& values) {
  if (const auto* loader = std::get_if<data::DataLoader>(&section.part)) section.set_tensors(loader_targets(*loader));
  const auto* optimizer = std::get_if<optim::Optimizer>(&section.part);
  if (optimizer == nullptr) return;
  StateDict below = values_below(section.name, values);
  section.optimizer_loading = optimizer->state().plan_loading(below);
  section.set_tensors(section.optimizer_loading.targets);
  std::erase_if(values, [&](const auto& item) { return item.first != section.name; });
  for (const auto& [key, value] : below) values.emplace(text("{}.{}", section.name, key), value);
}

/// A stored rate stays, to the bit, if all that decides it was loaded with it. Any other is worked out again.
void settle_rates(const CheckpointSections& sections) {
  std::unordered_set<const void*> loaded;
  std::vector<LearningRates*> affected;
  for (const CheckpointSection& section : sections) {
    if (const auto* optimizer = std::get_if<optim::Optimizer>(&section.part)) {
      loaded.insert(affected.emplace_back(&optimizer->state().rates()));
    } else if (const auto* schedule = std::get_if<optim::Schedule>(&section.part)) {
      affected.push_back(&schedule->state().rates());
      loaded.insert(static_cast<const LearningRates::Term*>(&schedule->state()));
    }
  }
  const auto is_loaded = [&](const void* part) { return loaded.contains(part); };
  for (LearningRates* rates : affected) {
    if (!is_loaded(rates) || !std::ranges::all_of(rates->terms(), is_loaded)) rates->update();
  }
}

/// What only shows once the keys and shapes fit.
std::string deeper_misfits(const OpenSafetensors& saved, const CheckpointSections& sections, const StateDict& values) {
  std::string lines;
  StateDict live;
  for (const CheckpointSection& section : sections) {
    for (const StateTarget& target : section.tensors) live.emplace(target.name, target.tensor);
    if (const auto* loader = std::get_if<data::DataLoader>(&section.part)) {
      const std::string misfit = loader_misfit(*loader, values_below(section.name, values));
      if (!misfit.empty()) lines += text("\n  {}: {}", section.name, misfit);
    }
  }
  for (const auto& [key, parameter] : optimized_parameters(sections)) {
    const auto note = saved.header.metadata.find(key);
    const auto weight = note == saved.header.metadata.end() ? live.end() : live.find(note->second);
    if (weight != live.end() && !weight->second.is_same(parameter)) {
      lines += text("\n  {} belongs to {}, but the optimizer has another parameter in that place",
                    key.substr(reserved_metadata.size()), weight->first);
    }
  }
  return lines;
}

}  // namespace
}  // namespace detail

void save_checkpoint(const std::string& path, const TrainingState& state, const SaveCheckpointOptions& options) {
  using namespace detail;
  const HostRead reading("save_checkpoint");
  io::Metadata metadata = options.metadata;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(reserved_metadata)) fail<ValueError>("save_checkpoint: the metadata key {} is reserved", key);
  }
  const CheckpointSections sections = sections_of("save_checkpoint", state);
  metadata[checkpoint_version_key] = std::to_string(version_for(sections));

  std::map<std::string, PartChecksum> checksums;
  StateDict tensors;
  std::unordered_map<const TensorImpl*, std::string> first_names;
  for (const CheckpointSection& section : sections) {
    // A tied weight is stored once in each section, so that any section can be loaded alone.
    std::unordered_set<const TensorImpl*> stored;
    checksums[section.name];
    for (const auto& [name, tensor, is_required] : section.tensors) {
      if (stored.insert(&tensor.impl()).second) tensors.emplace(name, tensor);
      first_names.emplace(&tensor.impl(), name);
    }
  }
  for (const auto& [key, parameter] : optimized_parameters(sections)) {
    if (const auto name = first_names.find(&parameter.impl()); name != first_names.end()) metadata[key] = name->second;
  }
  const auto see = [&](const std::string& name, const Tensor& stored) {
    const auto section = std::ranges::find_if(sections, [&](const CheckpointSection& x) { return x.owns(name); });
    checksums[section->name].add(name, stored);
  };
  const LateMetadata late{see, [&](io::Metadata& header) { add_checksums(header, checksums); }};
  write_safetensors("save_checkpoint", path, tensors, metadata, &late);
}

io::Metadata load_checkpoint(const std::string& path, const TrainingState& state) {
  using namespace detail;
  const HostRead reading("load_checkpoint");
  const OpenSafetensors saved("load_checkpoint", path);
  check_checkpoint_version(saved);
  verify_metadata(saved);
  CheckpointSections sections = sections_of("load_checkpoint", state);
  reconcile_scaler(saved, state, sections);

  std::string problems;
  StateTargets targets;
  StateDict values;
  StoredValues in_file;
  for (CheckpointSection& section : sections) {
    StateDict own = read_section(saved, section, in_file);
    if (!section.tensors.empty() && own.empty()) {
      problems += text("\n  it was saved without {}; leave that out of the TrainingState", section.name);
      continue;
    }
    fit_section(section, own);
    targets.insert(targets.end(), section.tensors.begin(), section.tensors.end());
    values.merge(own);
  }
  const StateLoading loading(targets, values, &in_file);
  problems += loading.problems(true);
  if (problems.empty()) problems = deeper_misfits(saved, sections, values);
  if (!problems.empty()) fail<ValueError>("load_checkpoint: {} does not fit, so nothing was loaded:{}", path, problems);

  loading.apply();
  for (CheckpointSection& section : sections) {
    if (const auto* optimizer = std::get_if<optim::Optimizer>(&section.part)) {
      optimizer->state().finish_loading(std::move(section.optimizer_loading));
    }
    // A loader's position is on the host, and its tensors were only a copy.
    if (const auto* loader = std::get_if<data::DataLoader>(&section.part)) {
      loader->load_state_dict(values_below(section.name, values));
    }
  }
  settle_rates(sections);
  io::Metadata metadata = saved.header.metadata;
  std::erase_if(metadata, [](const auto& item) { return item.first.starts_with(reserved_metadata); });
  return metadata;
}

}  // namespace tenon
