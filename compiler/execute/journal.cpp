// Finds the writes that precede a plan's last check, and saves and restores their elements.

#include "compiler/execute/journal.hpp"

#include "compiler/execute/unplanned.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <cstring>
#include <set>

namespace tenon::detail {
namespace {

int axis_of(const Step& step) { return std::get<backend::IndexingAttributes>(step.attributes).axis; }

using CheckKey = std::vector<std::int64_t>;

/// Equal for two checks of the same values against the same size, if nothing writes between them.
CheckKey check_key(const Access& index, std::int64_t size) {
  const View distinct = index.without_repeats();
  const Loops loops = make_loops(distinct.shape, ~AxisMask{0}, {distinct.strides});
  CheckKey key{index.buffer, index.offset, size};
  key.insert(key.end(), loops.sizes.begin(), loops.sizes.end());
  key.insert(key.end(), loops.strides[0].begin(), loops.strides[0].end());
  return key;
}

/// Whether the step may throw although all that is `checked` has passed. Adds its own checks to those.
bool checks_anew(const Step& step, std::set<CheckKey>& checked) {
  if (traits_of(step.kind).family == backend::OpFamily::Indexing) {
    const Access& indexed = step.kind == OpKind::Gather ? step.inputs[0] : step.outputs[0];
    return checked.insert(check_key(step.inputs[1], indexed.shape[axis_of(step)])).second;
  }
  if (!step.is_program()) return step.checks_indices() || step.kind == OpKind::User;
  const std::vector<Instruction>& code = step.program->code;
  const auto is_new = [&](const Instruction& check) {
    if (check.opcode != Opcode::Take || code[check.args[1]].opcode != Opcode::Input) return checks_index(check);
    const auto input = [&](int argument) -> const Access& {
      return step.inputs[operand_of(code[check.args[argument]])];
    };
    return checked.insert(check_key(input(1), input(0).table.value_or(backend::TableAxis{}).size)).second;
  };
  return std::ranges::count_if(code, is_new) > 0;
}

/// How many steps have started once the last one that may throw has.
std::size_t steps_at_risk(const Graph& graph) {
  std::set<CheckKey> checked;
  std::size_t count = 0;
  for (std::size_t position = 0; position < graph.steps.size(); ++position) {
    const Step& step = graph.steps[position];
    if (checks_anew(step, checked)) count = position + 1;
    for (const Access& output : step.outputs) {
      if (checked.empty()) break;
      checked.erase(checked.lower_bound({output.buffer}), checked.lower_bound({output.buffer + 1}));
    }
  }
  return count;
}

View located(const Piece& piece, Access access) {
  locate_in(piece, access);
  return access;
}

}  // namespace

Journal::Journal(const Graph& lowered) {
  if (!std::ranges::all_of(lowered.steps, [](const Step& step) { return step.device->is_host(); })) return;
  const std::span risked(lowered.steps.data(), steps_at_risk(lowered));
  if (risked.empty() || std::ranges::any_of(risked, &Step::is_transfer)) return;
  constexpr std::int64_t few_bytes = 16 << 10;
  can_restore_ = true;
  is_written_.resize(lowered.buffers.size());
  const auto is_older = [&](const Access& access) { return lowered.buffers[access.buffer].may_be_borrowed; };
  for (const Step& step : risked) {
    const bool scatters = step.kind == OpKind::Scatter;
    if (scatters && &step == &risked.back()) break;  // It checks all its indices before it writes.
    const bool knows_index =
        scatters && step.inputs[1].is_memory() && is_older(step.inputs[1]) && !is_written_[step.inputs[1].buffer];
    for (const Access& output : step.outputs) {
      is_written_[output.buffer] = true;
      if (!is_older(output)) continue;
      Entry& entry = entries_.emplace_back(Entry{&output, knows_index ? &step : nullptr});
      const std::int64_t bytes = output.byte_extent().size();
      if (bytes <= few_bytes && output.extent().size() == output.numel()) entry.bytes.resize(bytes);
    }
  }
}

void Journal::save(const Piece& piece) {
  for (auto& [written, scatter, bytes, saved] : entries_) {
    const View elements = located(piece, *written);
    if (!bytes.empty()) {
      std::memcpy(bytes.data(), elements.span(elements.extent()).word().pointer(), bytes.size());
    } else if (scatter == nullptr) {
      saved = copied(elements, elements.dtype);
    } else {
      saved = gather_elements(scatter->name, elements, axis_of(*scatter), located(piece, scatter->inputs[1]));
    }
  }
}

void Journal::restore(const Piece& piece) {
  // In reverse, so that each index has its first values again when its scatter is undone.
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const auto& [written, scatter, bytes, saved] = *entry;
    const View elements = located(piece, *written);
    if (!bytes.empty()) {
      std::memcpy(elements.span(elements.extent()).word().pointer(), bytes.data(), bytes.size());
    } else if (scatter == nullptr) {
      copy_elements(elements, saved);
    } else {
      scatter_elements(scatter->name, elements, axis_of(*scatter), located(piece, scatter->inputs[1]), saved, false);
    }
  }
  forget();
}

void Journal::forget() noexcept {
  for (Entry& entry : entries_) entry.saved.storage = {};
}

}  // namespace tenon::detail
