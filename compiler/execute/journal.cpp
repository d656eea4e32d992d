// Finds the writes that precede a plan's last check, and saves and restores their elements.

#include "compiler/execute/journal.hpp"

#include "compiler/execute/unplanned.hpp"
#include "runtime/primitives.hpp"

#include <algorithm>
#include <cstring>

namespace tenon::detail {
namespace {

int axis_of(const Step& step) { return std::get<backend::IndexingAttributes>(step.attributes).axis; }

View located(const Piece& piece, Access access) {
  locate_in(piece, access);
  return access;
}

}  // namespace

std::vector<std::int64_t> Journal::Check::key() const {
  const View distinct = index->without_repeats();
  const Loops loops = make_loops(distinct.shape, ~AxisMask{0}, {distinct.strides});
  std::vector<std::int64_t> key{index->buffer, index->offset, *size};
  key.insert(key.end(), loops.sizes.begin(), loops.sizes.end());
  key.insert(key.end(), loops.strides[0].begin(), loops.strides[0].end());
  return key;
}

bool Journal::checks_anew(const Step& step, Checks& checked) {
  const auto is_first = [&](const Check& check) {
    const auto [first, is_new] = checked.try_emplace(check.key(), check);
    if (!is_new) repeated_checks_.emplace_back(first->second, check);
    return is_new;
  };
  if (traits_of(step.kind).family == backend::OpFamily::Indexing) {
    const Access& indexed = step.kind == OpKind::Gather ? step.inputs[0] : step.outputs[0];
    return is_first({&step.inputs[1], &indexed.shape[axis_of(step)]});
  }
  if (!step.is_program()) return step.checks_indices() || step.kind == OpKind::User;
  const std::vector<Instruction>& code = step.program->code;
  const auto is_new = [&](const Instruction& check) {
    const bool adds = check.opcode == Opcode::PutAdd && step.outputs.size() == 1;
    if ((check.opcode != Opcode::Take && !adds) || code[check.args[1]].opcode != Opcode::Input)
      return checks_index(check);
    const auto input = [&](int argument) -> const Access& {
      return step.inputs[operand_of(code[check.args[argument]])];
    };
    const std::optional<backend::TableAxis>& table = (adds ? step.outputs[0] : input(0)).table;
    return !table || is_first({&input(1), &table->size});
  };
  return std::ranges::count_if(code, is_new) > 0;
}

std::size_t Journal::steps_at_risk(const Graph& graph) {
  Checks checked;
  std::size_t count = 0;
  std::size_t repeats_at_risk = 0;
  for (std::size_t position = 0; position < graph.steps.size(); ++position) {
    const Step& step = graph.steps[position];
    if (checks_anew(step, checked)) std::tie(count, repeats_at_risk) = std::pair(position + 1, repeated_checks_.size());
    for (const Access& output : step.outputs) {
      if (checked.empty()) break;
      checked.erase(checked.lower_bound({output.buffer}), checked.lower_bound({output.buffer + 1}));
    }
  }
  repeated_checks_.erase(repeated_checks_.begin(),
                         repeated_checks_.begin() + static_cast<std::ptrdiff_t>(repeats_at_risk));
  return count;
}

bool Journal::is_current() const {
  return std::ranges::all_of(repeated_checks_, [](const auto& pair) { return pair.first.key() == pair.second.key(); });
}

Journal::Journal(const Graph& lowered) {
  if (!lowered.is_on_host()) return;
  const std::span risked(lowered.steps.data(), steps_at_risk(lowered));
  if (risked.empty() || std::ranges::any_of(risked, &Step::is_transfer)) return;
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
      if (is_older(output)) entries_.push_back({&output, knows_index ? &step : nullptr});
    }
  }
}

void Journal::save(const Piece& piece) {
  constexpr std::int64_t few_bytes = 16 << 10;
  for (auto& [written, scatter, bytes, saved] : entries_) {
    const std::int64_t reached = written->byte_extent().size();
    bytes.resize(reached <= few_bytes && written->extent().size() == written->numel() ? reached : 0);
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
