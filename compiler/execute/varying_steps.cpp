// Sorts steps into families, gives them new layouts, and prepares their kernels.

#include "compiler/execute/varying_steps.hpp"

#include "compiler/layout_solver.hpp"
#include "core/hash.hpp"
#include "core/prefetch.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/ir/loop_nest.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool have_same_sizes(const Access& a, const Access& b) {
  return a.shape == b.shape && a.strides == b.strides && a.table == b.table;
}

bool have_same_sizes(const Step& a, const Step& b) {
  const auto is_alike = [](const Access& x, const Access& y) { return have_same_sizes(x, y); };
  return a.shape == b.shape && std::ranges::equal(a.inputs, b.inputs, is_alike) &&
         std::ranges::equal(a.outputs, b.outputs, is_alike) && a.members.empty();
}

void list_forms(const Step& step, const LayoutSolver& solver, std::vector<int>& forms) {
  for (const Step& member : step.members) list_forms(member, solver, forms);
  if (step.is_group()) return;
  forms.push_back(solver.form_of(step.shape_node));
  for (const Access& input : step.inputs) forms.push_back(solver.form_of(input.node));
  for (const Access& output : step.outputs) forms.push_back(solver.form_of(output.node));
}

void copy_layout(const Access& from, Access& to) {
  to.shape = from.shape;
  to.strides = from.strides;
  to.table = from.table;
  if (to.source != Source::Scalar) to.offset = from.offset;
}

void copy_layouts(const Step& from, Step& to) {
  to.shape = from.shape;
  for (std::size_t i = 0; i < to.members.size(); ++i) copy_layouts(from.members[i], to.members[i]);
  for (std::size_t i = 0; i < to.inputs.size(); ++i) copy_layout(from.inputs[i], to.inputs[i]);
  for (std::size_t i = 0; i < to.outputs.size(); ++i) copy_layout(from.outputs[i], to.outputs[i]);
}

/// `argument` counts those of the launch, which a group's own operands only repeat.
void list_varying(Step& step, const LayoutSolver& solver, VaryingSteps::Steps& family, int& argument) {
  for (Step& member : step.members) list_varying(member, solver, family, argument);
  if (!step.is_group()) family.domains.push_back({&step.shape, &solver.layout(solver.form_of(step.shape_node)).shape});
  for (std::vector<Access>* side : {&step.inputs, &step.outputs}) {
    for (Access& operand : *side) {
      const int form = solver.form_of(operand.node);
      const bool can_shift = !step.is_group() && operand.source != Source::Scalar;
      if (solver.varies(form)) family.operands.push_back({&operand, &solver.layout(form), can_shift ? argument : -1});
      if (!step.is_group()) ++argument;
    }
  }
}

/// Notes the differences in `family`.
void take_layouts(VaryingSteps::Steps& family) {
  bool are_same = true;
  for (const auto [own, solved] : family.domains) {
    are_same = are_same && *own == *solved;
    *own = *solved;
  }
  for (const auto [own, solved, argument] : family.operands) {
    are_same = are_same && have_same_sizes(*own, *solved);
    if (argument >= 0 && own->offset != solved->offset) {
      const std::int64_t unit = argument_step(own->source, own->dtype);
      family.shifts.push_back({static_cast<std::size_t>(argument), (solved->offset - own->offset) * unit});
    }
    copy_layout(*solved, *own);
  }
  if (are_same) return;
  family.prepared.kernel = nullptr;
  family.has_new_sizes = true;
}

bool is_read_in_each_run(const Graph& graph, const Step& step) {
  const auto is_older = [&](const Access& output) { return graph.buffers[output.buffer].may_be_borrowed; };
  return step.is_transfer ||
         (step.device->is_host() && (step.checks_indices() || std::ranges::any_of(step.outputs, is_older)));
}

}  // namespace

VaryingSteps::VaryingSteps(Graph& graph, std::span<const std::size_t> twins, const LayoutSolver& solver)
    : graph_(graph), solver_(solver), family_of_(graph.steps.size(), -1) {
  std::map<std::vector<int>, int> families;
  std::map<std::size_t, std::size_t> first_families;
  std::vector<int> key;
  for (std::size_t position = 0; position < graph.steps.size(); ++position) {
    Step& step = graph.steps[position];
    key.clear();
    list_forms(step, solver, key);
    if (std::ranges::none_of(key, [&](int form) { return solver.varies(form); })) continue;
    key.push_back(static_cast<int>(twins[position]));
    const auto [number, is_new] = families.try_emplace(key, steps_.size());
    if (is_new) steps_.push_back({{}, first_families.try_emplace(twins[position], steps_.size()).first->second});
    Steps& family = steps_[family_of_[position] = number->second];
    family.positions.push_back(position);
    if (int argument = 0; is_new) list_varying(step, solver, family, argument);
    family.are_all_current |= is_read_in_each_run(graph, step);
  }

  std::map<std::pair<int, bool>, std::size_t> by_size;
  for (int number = 0; number < std::ssize(graph.buffers); ++number) {
    const Buffer& buffer = graph.buffers[number];
    const int size = solver.size_of(buffer.original);
    if (size < 0) continue;
    const auto [family, is_new] = by_size.try_emplace({size, buffer.is_temporary}, buffers_.size());
    if (is_new) buffers_.push_back({{}, size, buffer.bytes});
    buffers_[family->second].numbers.push_back(number);
  }
}

void VaryingSteps::update_others(const Steps& family) {
  for (const std::size_t position : std::span(family.positions).subspan(1))
    copy_layouts(first_of(family), graph_.steps[position]);
}

bool VaryingSteps::follow(bool sizes_recur) {
  // The last run has pushed the operands out of the caches, and this way their misses overlap.
  for (const Steps& family : steps_) {
    for (const Operand& operand : family.operands) prefetch_bytes(operand.own, sizeof(Access));
  }
  for (Steps& family : steps_) {
    take_layouts(family);
    if (family.are_all_current) update_others(family);
  }
  for (Buffers& family : buffers_) {
    const std::size_t bytes = solver_.bytes(family.size);
    family.has_changed |= std::exchange(family.bytes, bytes) != bytes;
  }
  return prepare(sizes_recur);
}

bool VaryingSteps::has_come_before(const Steps& family) {
  std::uint64_t hash = family.twin;
  for (const Operand& operand : family.operands) {
    for (const std::int64_t size : operand.own->shape) hash = mix_hash(hash, size);
  }
  constexpr unsigned place_bits = 13;
  sightings_.resize(1U << place_bits);
  const auto mark = static_cast<std::uint16_t>(hash >> 32U);
  return std::exchange(sightings_[hash >> (64 - place_bits)], mark) == mark;
}

bool VaryingSteps::prepare(bool sizes_recur) {
  const auto lacks_kernel = [&](const Steps& family) {
    return !family.prepared.kernel && !first_of(family).is_transfer;
  };
  unprepared_.clear();
  bool on_host = false;
  for (Steps& family : steps_) {
    const Steps& twin = steps_[family.twin];
    if (!lacks_kernel(family) || (&twin != &family && have_same_sizes(first_of(family), first_of(twin)))) continue;
    unprepared_.push_back({&family, sizes_recur || has_come_before(family)});
    on_host |= first_of(family).device->is_host();
  }
  // A device is idle meanwhile. The CPU's kernels are prepared for the threads that are free.
  constexpr std::int64_t kernels_for_a_thread = 16;
  const auto threads =
      std::min<std::int64_t>({std::ssize(unprepared_) / kernels_for_a_thread, cpu::threads_free(), cpu::few_threads});
  cpu::share_among(on_host ? 1 : threads, std::ssize(unprepared_), [&](std::int64_t begin, std::int64_t end) {
    for (const auto [family, recurs] : std::span(unprepared_).subspan(begin, end - begin)) {
      const Step& step = first_of(*family);
      family->prepared = recurs ? prepare_step(step) : step.device->backend().prepare(describe(step));
    }
  });
  if (std::ranges::any_of(unprepared_, [](const Unprepared& each) { return !each.family->prepared.kernel; }))
    return false;
  for (Steps& family : steps_) {
    if (lacks_kernel(family)) family.prepared = steps_[family.twin].prepared;
  }
  return true;
}

void VaryingSteps::catch_up() {
  for (const Steps& family : steps_) update_others(family);
  for (const Buffers& family : buffers_) {
    for (const int number : family.numbers) graph_.buffers[number].bytes = family.bytes;
  }
}

}  // namespace tenon::detail
